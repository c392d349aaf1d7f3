"""`convert` and `export` check their result against its source."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

import neurodet
from neurodet.errors import NeurodetError
from neurodet.showcase.demo import CHECKPOINT


def four(folder, pixels):
    for i in range(4):
        Image.fromarray(np.uint8(np.broadcast_to(pixels, (192, 192, 3)))).save(folder / f"{i}.png")
    return folder


def test_convert_prints_the_scores_that_eval_gives(cli, scans, tmp_path):
    line = (
        "convert",
        CHECKPOINT,
        "--data",
        scans,
        "--epochs=0",
        "--levels=1",
        "-o",
        tmp_path / "q.pt",
    )
    code, _, errors = cli(*line)
    printed = re.search(r"8 validation images: (\S+) for the source, (\S+) for the result", errors)
    scores = [
        neurodet.evaluate(path, scans).map50
        for path in (CHECKPOINT, neurodet.export(tmp_path / "q.pt", tmp_path / "q.net").path)
    ]
    assert code == 0 and list(map(float, printed.groups())) == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (255, "blank"),
        (np.random.default_rng(0).normal(200, 9, (192, 192, 1)), "blank"),
        (np.linspace(225, 255, 192)[:, None], "under 10% .* generated patterns"),
    ],
)
def test_images_that_show_nothing_do_not_calibrate(pixels, cause, tmp_path):
    with pytest.raises(NeurodetError, match=cause):
        neurodet.convert(CHECKPOINT, four(tmp_path, pixels), tmp_path / "q.pt", levels=8, epochs=0)
    assert not (tmp_path / "q.pt").exists()
    assert neurodet.convert(
        CHECKPOINT, tmp_path, tmp_path / "q.pt", levels=8, epochs=0, force=True
    ).exists()


@pytest.mark.parametrize("labels", [True, False])
def test_a_size_that_ruins_the_detector_is_refused(labels, scans, tmp_path):
    data = scans if labels else shutil.copytree(scans.parent / "val" / "images", tmp_path / "plain")
    with pytest.raises(NeurodetError, match=r"1.000 for checkpoint at 192, 0.0\d\d for checkpoint"):
        neurodet.export(CHECKPOINT, tmp_path / "a.net", size=640, data=data)
    assert not (tmp_path / "a.net").exists()
    assert neurodet.export(CHECKPOINT, tmp_path / "a.net", size=256, data=data).scores["cpu"] > 0.8


def test_labels_that_the_source_fails_do_not_excuse_a_useless_result(scans, tmp_path):
    data = shutil.copytree(scans.parent, tmp_path / "data")
    for labels in data.glob("*/labels/*.txt"):
        labels.write_text("0 0.02 0.02 0.02 0.02")
    with pytest.raises(NeurodetError, match="the source's own detections"):
        neurodet.export(CHECKPOINT, tmp_path / "a.net", size=640, data=data)


def test_without_data_a_far_size_gets_a_line(cli, tmp_path):
    for size, far in ((640, True), (224, False)):
        code, _, errors = cli("export", CHECKPOINT, "--size", size, "-o", tmp_path / "a.net")
        assert code == 0 and ("trained at size 192" in errors) == far
