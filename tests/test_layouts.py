"""Data sets as people really have them: other layouts, moved files, and labels that disagree."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import neurodet
from neurodet.data.discover import open_dataset
from neurodet.errors import NeurodetError
from tests.datasets import BOX, NAMES, ROW, XML, coco, knives, labelled, write

OBJ_DATA = "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\n"
DARKNET = {"obj.names": "gun\nknife\n", "test.txt": "data/obj/a.png\n", **labelled("obj/a")}
SIXRAY = XML.replace("</annotation>", "<object>\n</object></annotation>")
LAYOUTS = {
    "labelImg": {"classes.txt": "gun\r\nknife\r\n", **labelled("a")},
    "labelImg, XML": {"a.png": None, "a.xml": XML},
    "labelImg, saved apart": {
        "pics/a.png": None,
        "boxes/a.txt": ROW,
        "boxes/classes.txt": "gun\nknife",
    },
    "Label Studio": {
        "images/a.png": None,
        "labels/a.txt": ROW,
        "classes.txt": "gun\nknife",
        "notes.json": '{"categories": []}',
    },
    "obj.data": {"obj.data": OBJ_DATA, **DARKNET},
    "Darknet's own tree": {"data/obj.data": OBJ_DATA}
    | {f"data/{k}": v for k, v in DARKNET.items()},
    "OPIXray": {
        "train/train_image/a.jpg": None,
        "train/train_annotation/a.txt": "a.jpg gun 1 1 5 5",
        "test/test_image/a.jpg": None,
        "test/test_annotation/a.txt": "a.jpg knife 10 10 30 20\n",
        "test/test_knife.txt": "a\n",
    },
    "SIXray": {
        "JPEGImage/a.jpg": None,
        "JPEGImage/b.jpg": None,
        "Annotation/a.xml": SIXRAY,
        "ImageSet/10/train.csv": "name,Gun,Knife\nb,-1,-1\n",
        "ImageSet/10/test.csv": "name,Gun,Knife\na,-1,1\n",
    },
    "SIXray's list, from a spreadsheet": {
        "JPEGImage/a.jpg": None,
        "JPEGImage/b.jpg": None,
        "Annotation/a.xml": SIXRAY,
        "ImageSet/10/test.csv": "sep=;\r\nScans;;\r\nGun;Knife;Name\r\n;;\r\n-1;1;a\r\n",
    },
    "obj.data, with a comment and quotes": {
        "obj.data": 'classes = 2  # of 5\nvalid = "test.txt"\nnames = obj.names\n',
        **DARKNET,
    },
    "CVAT's capitals": {"data.yaml": "Validation: .\n" + NAMES, **labelled("a")},
    "CVAT's VOC": {
        "ImageSets/Main/default.txt": "day1/a",
        "JPEGImages/day1/a.png": None,
        "Annotations/day1/a.xml": XML,
    },
    "a VOC folder for each split": {
        "train/JPEGImages/b.png": None,
        "val/JPEGImages/a.png": None,
        "val/Annotations/a.xml": XML,
    },
    "masks beside the images": {"images/a.png": None, "masks/a.png": None, "xml/a.xml": XML},
    "Roboflow's Darknet": {"valid/_darknet.labels": "gun\nknife", **labelled("valid/a")},
    "a COCO folder for each split, and another yaml": {
        "config.yaml": "rate: 0.1",
        "train/annotations/instances_default.json": coco("b.png"),
        "val/annotations/instances_default.json": coco("a.png", iscrowd=None, segmentation=[{}]),
        "val/images/a.png": None,
    },
    "YOLOv7's own tree": {"data/data.yaml": "val: ./scans\n" + NAMES, **labelled("scans/a")},
    "a moved `path`": {
        "data.yaml": "path: /old/v2\nval: images\n" + NAMES,
        **labelled("v1/images/b", "v2/images/a"),
    },
    "VOC without lists": {"JPEGImages/a.jpg": None, "Annotations/a.xml": SIXRAY},
    "train.json and test.json": {
        "train.json": coco("b.png"),
        "test.json": coco("a.png"),
        "images/a.png": None,
        "images/b.png": None,
    },
    "another machine's yaml": {
        "data.yaml": "path: D:\\scans\nval: D:\\scans\\images\\val\n" + NAMES,
        "images/val/a.png": None,
        "labels/val/a.txt": ROW,
    },
    "another machine's list": {
        "data.yaml": "val: /content/set/val.txt\n" + NAMES,
        "val.txt": "/content/set/Day2/A.PNG\n",
        **labelled("day2/a"),
        "day1/a.png": None,
    },
    "another machine's file_name": {
        "result.json": coco("..\\..\\up\\4\\a.png"),
        "pics/a.png": None,
    },
    "keypoints": {
        "data.yaml": "val: .\nkpt_shape: [2, 2]\n" + NAMES,
        "a.png": None,
        "a.txt": ROW.strip() + " 0.1 0.1 0.9 0.2",
    },
    "keypoints with visibility": {
        "data.yaml": "val: .\nkpt_shape: [1, 3]\n" + NAMES,
        "a.png": None,
        "a.txt": ROW.strip() + " 0.1 0.1 2",
    },
    "CVAT's rotation in COCO": {
        "a.json": coco("a.png", bbox=(15, 5, 10, 20), attributes={"rotation": 90}),
        "a.png": None,
    },
    "roLabelImg": {
        "a.png": None,
        "a.xml": "<annotation><object><name>knife</name><robndbox><cx>20</cx><cy>15</cy><w>10</w>"
        "<h>20</h><angle>1.570796</angle></robndbox></object></annotation>",
    },
    "images shrunk since": {
        "a.json": coco("a.png", size=(80, 40), bbox=(20, 20, 40, 20)),
        "a.png": None,
    },
    "sides swapped": {"a.json": coco("a.png", size=(20, 40)), "a.png": None},
    "no size given": {"a.json": coco("a.png", size=(0, 0)), "a.png": None},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_its_box_from_any_working_directory(layout, tmp_path, monkeypatch):
    write(tmp_path / "set", LAYOUTS[layout])
    assert knives(open_dataset(tmp_path / "set")) == ["a"]
    monkeypatch.chdir(tmp_path / "set")
    assert knives(open_dataset(".")) == ["a"]


def test_a_rotated_box_is_enclosed(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    xml = XML.replace("</object>", f"{turn}</object>").replace(">11</ymin", ">9</ymin")
    write(tmp_path, {"a.png": None, "a.xml": xml.replace(">20</ymax", ">12</ymax")})
    x1, y1, x2, y2 = np.multiply(open_dataset(tmp_path).samples[0].labels[0].box, [40, 20] * 2)
    cos, sin = 3**0.5 / 2, 0.5
    assert (x2 - x1, y2 - y1) == pytest.approx((20 * cos + 4 * sin, 20 * sin + 4 * cos))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_in_stored_pixels_turn_with_their_image(orientation, tmp_path):
    stored, exif = Image.new("L", (40, 20)), Image.Exif()
    stored.paste(255, (24, 2, 38, 8))
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    write(tmp_path, {"a.json": coco("a.png", bbox=(24, 2, 14, 6))})
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "a.png")).getbbox()
    box = open_dataset(tmp_path).samples[0].labels[0].box
    assert np.multiply(box, [20, 40] * 2) == pytest.approx(expected)


REFUSED = {
    r"a.json gives a.png a size of 20x40, but upright it is 40x20": {
        "a.json": coco("a.png", size=(20, 40), bbox=(2, 2, 9, 9)),
        "a.png": None,
    },
    r"a.xml gives a.png a size of 400x300": {
        "a.xml": XML.replace("40", "400").replace("<height>20", "<height>300"),
        "a.png": None,
    },
    r"between 0 and 1": {"a.json": coco("a.png", bbox=(0.1, 0.1, 0.5, 0.5)), "a.png": None},
    r"must be four numbers": {
        "a.json": coco("a.png", bbox=(1, 1, 5, 5, 30)),
        "a.png": None,
    },
    r"for images of another size": {"a.png": None, "a.txt": "a.png gun 50 50 90 90\n" * 3},
    r"could be .*day1/a.png or .*day2/a.png": {
        "a.json": coco("/old/a.png"),
        "day1/a.png": None,
        "day2/a.png": None,
    },
    r"val/images was not found": {
        "data.yaml": "val: /old/val/images\n" + NAMES,
        **labelled("train/images/a"),
    },
    r"none of the images that it names was found, such as day2/a.png": {
        "data.yaml": "val: val.txt\n" + NAMES,
        "val.txt": "day2/a.png",
        "day2/b.png": None,
        **labelled("day1/a"),
    },
    r"has no images in its `val` split.*a.heic": {
        "data.yaml": "val: images\n" + NAMES,
        "images/a.heic": "?",
        "labels/a.txt": ROW,
    },
    r"data.yaml is not UTF-8 text: save it again": {
        "data.yaml": "val: .\nnames: [größe]".encode("cp1252")
    },
    r"needs the names of its classes: put a classes.txt": labelled("a"),
    r"classes.txt: line 2 is blank": {"classes.txt": "gun\n\nknife", **labelled("a")},
    r"number the classes differently": {
        "x/classes.txt": "gun\nknife",
        "y/classes.txt": "knife\ngun",
        **labelled("x/a", "y/b"),
    },
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_ambiguous_or_missing_is_refused_with_its_cause(cause, tmp_path):
    with pytest.raises(NeurodetError, match=cause):
        open_dataset(write(tmp_path, REFUSED[cause]))


def test_a_path_that_exists_is_taken_as_written(tmp_path):
    config = {"set/data.yaml": "val: ../val/images\n" + NAMES}
    write(tmp_path, config | labelled("val/images/outer", "set/val/images/inner"))
    assert knives(open_dataset(tmp_path / "set")) == ["outer"]
    shutil.rmtree(tmp_path / "val")
    assert knives(open_dataset(tmp_path / "set")) == ["inner"]


def test_an_unlabelled_split_does_not_borrow_labels_of_the_same_name(tmp_path):
    files = {"data.yaml": "val: two/images\n" + NAMES, "one/labels/a.txt": ROW}
    write(tmp_path, files | {"one/images/a.png": None, "two/images/a.png": None})
    assert not open_dataset(tmp_path, labelled=False).labelled


def test_whatever_is_left_out_is_counted_and_named(tmp_path, capsys):
    files = {"classes.txt": "gun\nknife", "bare.png": None, "lost.txt": ROW, "scan.dcm": "?"}
    write(tmp_path, files | labelled("a"))
    assert len(open_dataset(tmp_path)) == 2
    said = capsys.readouterr().err
    assert "1 file, not read as images" in said and "scan.dcm" in said
    assert "for 1 image: bare.png" in said and "1 label file with no image: lost.txt" in said


def test_classes_without_names_are_matched_by_number(tmp_path):
    data = open_dataset(write(tmp_path, {"data.yaml": "val: .\nnc: 2"} | labelled("a")))
    assert knives(data.renumbered(["gun", "knife"])) == ["a"]
    with pytest.raises(NeurodetError, match="model lacks"):
        data.renumbered(["gun", "knife", "saw"])


def test_both_spellings_of_cocos_classes_match(tmp_path):
    ours = ["motorcycle", "airplane", "couch", "potted plant", "dining table", "tv"]
    darknets = ["motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"]
    rows = "\n".join(f"{i} 0.5 0.75 0.5 0.5" for i in range(6))
    for data, model in ((ours, darknets), (darknets, ours)):
        write(tmp_path, {"classes.txt": "\n".join(data), "a.png": None, "a.txt": rows})
        labels = open_dataset(tmp_path).renumbered(model[::-1]).samples[0].labels
        assert [(o.category, o.box) for o in labels] == [(5 - i, BOX) for i in range(6)]


def test_eval_names_the_classes_that_have_no_objects(cli, demo_net, scans, tmp_path):
    for kind, end in (("images", "png"), ("labels", "txt")):
        shutil.copy(scans.parent / "val" / kind / f"synthetic-000.{end}", tmp_path)
    names = neurodet.load(demo_net).classes
    (tmp_path / "classes.txt").write_text("\n".join(names))
    scores = json.loads(cli("eval", demo_net, "--data", tmp_path, "--json")[1])
    assert scores["map50"] == 1 and scores["classes_without_objects"]
    assert sorted([*scores["per_class"], *scores["classes_without_objects"]]) == sorted(names)
    table = cli("eval", demo_net, "--data", tmp_path)[1]
    assert table.count("no objects") == len(scores["classes_without_objects"])


def test_names_that_look_the_same_are_one_class(tmp_path):
    spellings = {"a": "gro\u0308\xdfe\xa0gun", "b": "gr\xf6\xdfe  gun"}
    for stem, name in spellings.items():
        write(tmp_path, {f"{stem}.png": None, f"{stem}.xml": XML.replace("knife", name)})
    data = open_dataset(tmp_path)
    assert data.classes == ("größe gun",)
    renumbered = data.renumbered(["other", spellings["a"]])
    assert [sample.labels[0].category for sample in renumbered.samples] == [1, 1]
