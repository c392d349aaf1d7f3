"""Label files, data sets and cost tables as people really save them."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neurodet
from neurodet.analysis.cost_table import read_prices
from neurodet.data.discover import open_dataset
from neurodet.errors import NeurodetError
from neurodet.importers.darknet import import_darknet
from tests.datasets import BOX, XML, write
from tests.test_darknet import CFG

YAML = "val: val/images\nnames: [gun, knife]\n"
COCO = json.dumps(
    {
        "images": [{"id": 7, "file_name": "a.png", "width": 40, "height": 20}],
        "categories": [{"id": 0, "name": "all"}]
        + [
            {"id": i, "name": name, "supercategory": "all"}
            for i, name in ((1, "gun"), (5, "knife"))
        ],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 5, "bbox": [10, 10, 20, 10], "iscrowd": 1}
        ],
    }
)


def yolo(folder, labels="1 0.5 0.75 0.5 0.5\n", config=YAML, **more):
    return write(
        folder, {"data.yaml": config, "val/images/a.png": None, "val/labels/a.txt": labels} | more
    )


def voc(folder, xml=XML):
    files = {"JPEGImages/a.jpg": None, "Annotations/a.xml": xml, "ImageSets/Main/val.txt": "a\r\n"}
    return write(folder, files)


@pytest.mark.parametrize(
    "labels",
    [
        "1 0.5 0.75 0.5 0.5\r\n",
        "\ufeff1 0.5 0.75 0.5 0.5",
        "\n1\t0.5\t0.75\t0.5\t0.5  \n\n",
        "1.0 0.5 0.75 0.5 0.5\n1 0.5 0.75 0.5 0.5",
        "1 0.25 0.5 0.75 0.6 0.5 1.0001",
    ],
)
def test_label_files_as_saved(labels, tmp_path):
    (label,) = open_dataset(yolo(tmp_path, labels)).samples[0].labels
    assert (label.category, label.box) == (1, BOX)


def test_an_empty_or_absent_label_file_means_no_objects(tmp_path):
    more = {"val/images/b.png": None, "val/labels/b.txt": "", "val/images/c.png": None}
    assert [len(s.labels) for s in open_dataset(yolo(tmp_path, **more)).samples] == [1, 0, 0]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("\n1 20 15 20 10", r"a.txt, line 2: 20 is outside 0 to 1"),
        ("2 .5 .5 .5 .5", r"a.txt, line 1: class 2 is not one of 0 to 1"),
        ("1 nan .5 .5 .5", r"a.txt, line 1"),
        ("", "no labels in its `val` split"),
    ],
)
def test_bad_labels_name_file_and_line(labels, cause, tmp_path):
    with pytest.raises(NeurodetError, match=cause):
        open_dataset(yolo(tmp_path, labels))


@pytest.mark.parametrize(
    "config",
    [
        "val: ../val/images\nnames: [gun, knife]",
        "path: /elsewhere\nvalid: val\\images\nnames: {1: knife, 0: gun}",
        "path: val\nval: images\nnc: 2\nnames:\r\n- gun\r\n- knife",
        "\ufeffval: list.txt\nnames: [gun, knife]",
    ],
)
def test_data_yaml_from_any_working_directory(config, tmp_path, monkeypatch):
    yolo(tmp_path / "set", config=config, **{"list.txt": "./val/images/a.png\r\n"})
    for where, path in ((tmp_path, "set"), (tmp_path / "set" / "val", "../data.yaml")):
        monkeypatch.chdir(where)
        data = open_dataset(path)
        assert data.classes == ("gun", "knife") and data.samples[0].labels[0].box == BOX


def test_coco_json_with_a_dummy_category(tmp_path):
    data = open_dataset(write(tmp_path, {"valid/x.json": "\ufeff" + COCO, "valid/a.png": None}))
    (label,) = data.samples[0].labels
    assert (data.classes, label.category, label.box, label.crowd) == (
        ("gun", "knife"),
        1,
        BOX,
        True,
    )


def test_voc_counts_pixels_from_one(tmp_path):
    (label,) = open_dataset(voc(tmp_path, XML.replace("t>0", "t>1"))).samples[0].labels
    assert (label.box, label.difficult) == (BOX, True)


def test_the_same_photos_read_alike_as_voc_and_as_coco(assets):
    model = neurodet.load(assets / "weights" / "yolo-lite-voc.weights")
    assert (
        0.3
        < neurodet.evaluate(model, next((assets / "data" / "voc-as-coco").rglob("*.json"))).map50
        < 0.7
    )
    assert len(open_dataset(assets / "data" / "voc2007")) == 600
    assert len(open_dataset(assets / "data" / "pidray")) == 437


def test_classes_are_matched_by_name(tmp_path):
    data = open_dataset(yolo(tmp_path))
    assert data.renumbered(["knife", "x", "gun"]).samples[0].labels[0].category == 0
    with pytest.raises(NeurodetError, match="model lacks: 'knife'"):
        data.renumbered(["gun", "blade"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "item,pj\nann_mac,1.5\nsynaptic_op,0.25\n"),
        ("a.csv", '\ufeffsep=;\r\nItem;pJ;\r\n"ann_mac";1,5;\r\n;;\r\nSynaptic_op ;0,25;\r\n'),
        ("a.txt", "ann_mac\t1.5\nsynaptic_op\t2.5e-1"),
        ("a.csv", "Our chip,,\npJ,source,item\n1.5,a guess,ann_mac\n0.25,,synaptic_op"),
        ("a.yaml", "ann_mac: 1.5\nsynaptic_op: .25"),
        ("a.json", '{"ann_mac": 1.5, "synaptic_op": 0.25}'),
    ],
)
def test_cost_tables_as_saved(name, text, tmp_path):
    prices = read_prices(write(tmp_path, {name: text}) / name)
    assert (prices.ann_mac, prices.synaptic_op, prices.pixel_mac) == (1.5, 0.25, 1.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ann_mac;1,500\nsynaptic_op;1", "thousands"),
        ("ann_mac,1", "synaptic_op"),
        ("mac,1", "'mac'"),
        ("item,pj\nann_mac,1,5", "too many cells"),
        ("ann_mac,-1", "-1"),
    ],
)
def test_a_bad_cost_table_names_the_cause(text, cause, tmp_path):
    with pytest.raises(NeurodetError, match=cause):
        read_prices(write(tmp_path, {"a.csv": text}) / "a.csv")


def read_cfg(folder, text):
    write(folder, {"a.cfg": text, "a.weights": np.int32([0, 2, 0, 0, 0] + [0] * 159).tobytes()})
    return import_darknet(folder / "a.weights", folder / "a.cfg", None)


READERS = {
    "yaml": (YAML, lambda folder, text: open_dataset(yolo(folder, config=text))),
    "labels": ("1 0.5 0.75 0.5 0.5\n", lambda folder, text: open_dataset(yolo(folder, text))),
    "coco": (
        COCO,
        lambda folder, text: open_dataset(
            write(folder, {"x.json": text, "a.png": None}) / "x.json"
        ),
    ),
    "voc": (XML, lambda folder, text: open_dataset(voc(folder, text))),
    "obj.data": (
        "classes=2\nvalid=val/images\nnames=a.names",
        lambda folder, text: open_dataset(
            yolo(folder, **{"a.data": text, "a.names": "a\nb"}) / "a.data"
        ),
    ),
    "opixray": (
        "a.png knife 10 10 30 20\n",
        lambda folder, text: open_dataset(write(folder, {"a.txt": text, "a.png": None})),
    ),
    "cfg": (CFG, read_cfg),
    "costs": (
        "ann_mac,1\nsynaptic_op,2",
        lambda folder, text: read_prices(write(folder, {"a.csv": text}) / "a.csv"),
    ),
}
JUNK = st.sampled_from(
    [b"", b"0", b"-1", b"1e999", b"nan", b"9" * 30, b"[]", b"\x00", b"\xff", b"\n", b"null", b'"']
)


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=150)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 10**4), st.integers(0, 4), JUNK), min_size=1, max_size=3
    )
)
def test_a_damaged_file_is_read_or_refused_in_one_line(reader, edits, tmp_path):
    text, read = READERS[reader]
    assert read(tmp_path, text)
    data = bytearray(text.encode())
    for place, length, junk in edits:
        data[place % len(text) : place % len(text) + length] = junk
    try:
        result = read(tmp_path, bytes(data))
    except NeurodetError as error:
        assert str(tmp_path) in str(error) and "\n" not in str(error)
        return
    with contextlib.suppress(AttributeError):
        assert all(0 <= side <= 1 for s in result.samples for o in s.labels for side in o.box)
