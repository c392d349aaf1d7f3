"""No image is both trained and validated on, and no test image is trained on."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurodet
from neurodet.data.dataset import Label, Sample
from neurodet.data.discover import open_dataset
from neurodet.data.holdout import held_out
from neurodet.data.splits import conversion_splits, training_splits
from neurodet.errors import NeurodetError
from neurodet.training import folder
from tests.datasets import NAMES, XML, coco, knives, labelled, write
from tests.test_training import SMALL

STEMS = [f"scan{i}" for i in range(20)]
IMAGES = {f"{stem}.png": None for stem in STEMS}
TEST = labelled("test/t0", "test/t1")
UNSPLIT = {
    "a lone JSON": {"a.json": coco(*IMAGES), **IMAGES},
    "train.json and test.json": {
        "train.json": coco(*IMAGES),
        "test.json": coco("t0.png"),
        "t0.png": None,
        **IMAGES,
    },
    "one folder twice": {"data.yaml": "train: .\nval: .\n" + NAMES, **labelled(*STEMS)},
    "a test split inside it": {
        "data.yaml": "train: .\ntest: more\n" + NAMES,
        **labelled(*STEMS, "more/t0"),
    },
    "an undeclared test folder": {"data.yaml": "train: .\n" + NAMES, **labelled(*STEMS), **TEST},
    "a val folder that is absent": {
        "data.yaml": "train: .\nval: ../valid/images\n" + NAMES,
        **labelled(*STEMS),
    },
    "a flat folder": {"classes.txt": "gun\nknife", **labelled(*STEMS), **TEST},
    "folders that say more than their split": {
        "classes.txt": "gun\nknife",
        **labelled(*(f"xrayTrain/{stem}" for stem in STEMS), "xray_test/t0"),
    },
    "lists beside the images": {
        "classes.txt": "gun\nknife",
        "Train.txt": "\n".join(IMAGES),
        "test.txt": "t0",
        **labelled(*STEMS, "t0"),
    },
    "a lost val folder whose name ends alike": {
        "data.yaml": "train: images\nval: /old/spare/images\n" + NAMES,
        **labelled(*(f"images/{stem}" for stem in STEMS)),
    },
    "VOC's trainval and test": {
        "ImageSets/Main/trainval.txt": "\n".join(STEMS),
        "ImageSets/Main/test.txt": "t0",
        **{f"JPEGImages/{stem}.png": None for stem in (*STEMS, "t0")},
        **{f"Annotations/{stem}.xml": XML for stem in (*STEMS, "t0")},
    },
}


@pytest.mark.parametrize("layout", UNSPLIT)
def test_without_a_validation_split_one_is_held_out(layout, tmp_path, capsys):
    training, validation = map(knives, training_splits(write(tmp_path, UNSPLIT[layout])))
    assert validation == ["scan10", "scan11"] and sorted(training + validation) == sorted(STEMS)
    assert "2 of its 20 images are held out" in capsys.readouterr().err
    assert knives(open_dataset(tmp_path, "holdout")) == validation
    assert knives(conversion_splits(tmp_path).training) == training


def test_an_image_in_both_splits_is_only_validated_on(tmp_path):
    files = {"data.yaml": "train: .\nval: val\n" + NAMES, **labelled("a", "b", "val/c", "val/d")}
    shutil.copy(write(tmp_path, files) / "val" / "d.png", tmp_path / "b.png")
    assert list(map(knives, training_splits(tmp_path))) == [["a"], ["c", "d"]]


def test_a_named_json_is_split_unless_it_is_for_testing(tmp_path):
    write(tmp_path, UNSPLIT["train.json and test.json"])
    assert list(map(len, training_splits(tmp_path / "train.json"))) == [18, 2]
    with pytest.raises(NeurodetError, match="test split, which is never trained on"):
        training_splits(tmp_path / "test.json")


def test_eval_does_not_take_training_images_for_validation(tmp_path):
    write(tmp_path, {"data.yaml": "train: .\n" + NAMES, **labelled("a")})
    with pytest.raises(NeurodetError, match="no `val` split.*--split holdout"):
        open_dataset(tmp_path)
    with pytest.raises(NeurodetError, match="too few"):
        training_splits(tmp_path)


def test_splits_that_number_their_images_alike_are_not_mistaken(tmp_path):
    files = {f"annotations/{split}.json": coco("0.png") for split in ("train", "valid")}
    write(tmp_path, files | {"images/0.png": None, "val_images/0.png": None})
    assert open_dataset(tmp_path).images == [tmp_path / "val_images" / "0.png"]
    shutil.rmtree(tmp_path / "val_images")
    (tmp_path / "images").rename(tmp_path / "train")
    with pytest.raises(NeurodetError, match="are for training: correct their path"):
        open_dataset(tmp_path)


def test_eval_says_when_the_validation_split_is_the_training_one(tmp_path, capsys):
    open_dataset(write(tmp_path, UNSPLIT["one folder twice"]))
    assert "add --split holdout" in capsys.readouterr().err


def sample(name, *categories):
    return Sample(Path(name), tuple(Label(category, (0, 0, 1, 1)) for category in categories))


@given(
    st.lists(st.integers(2, 9), min_size=6, max_size=150),
    st.sampled_from(["bag{0}_view{1}.png", "{0:03}{1}.jpg", "day{0}/img{1}.png"]),
)
def test_the_views_of_one_bag_stay_together(views, pattern):
    bags = {sample(pattern.format(b, v), 0): b for b, n in enumerate(views) for v in range(n)}
    chosen = held_out(list(bags))
    assert 0.07 * len(bags) <= len(chosen) <= max(0.2 * len(bags), 24)
    assert not {bags[s] for s in chosen} & {bags[s] for s in bags.keys() - chosen}
    assert held_out(list(bags)[::-1]) == chosen


def test_no_class_is_held_out_whole_or_left_unvalidated():
    samples = [sample(f"{name}_{i}.png", k) for k, name in enumerate("abcdef") for i in range(10)]
    samples += [sample(f"N{i}.png") for i in range(100)]
    chosen = held_out(samples)
    for side in (chosen, set(samples) - set(chosen)):
        assert {label.category for s in side for label in s.labels} == set(range(6))


def test_a_resumed_run_validates_on_the_same_images(tmp_path, monkeypatch):
    def evaluate(model, dataset, collect):
        seen.append(knives(dataset))
        return sound(model, dataset, collect=collect)

    data, out = write(tmp_path / "set", UNSPLIT["a flat folder"]), tmp_path / "run"
    seen, sound = [], folder.evaluate
    monkeypatch.setattr(folder, "evaluate", evaluate)
    for epochs in (1, 2):
        neurodet.train(data, out, epochs=epochs, resume=True, **SMALL)
    assert seen == [["scan10", "scan11"]] * 2
    for end in ("png", "txt"):
        (data / f"scan0.{end}").rename(data / f"scan99.{end}")
    with pytest.raises(NeurodetError, match="that run has data="):
        neurodet.train(data, out, epochs=3, resume=True, **SMALL)
