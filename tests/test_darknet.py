"""Darknet's cfg and weights files, good and bad."""

import shutil

import numpy as np
import pytest

import neurodet
from neurodet.errors import NeurodetError
from tests.conftest import FIXTURES
from tests.networks import random_pixels

PIXELS = random_pixels(0, 1, 64, 64)


CFG = """[net]
width=64
height=64
channels=3

[convolutional]
batch_normalize=1
filters=4
size=3
stride=1
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=7
size=1
stride=1
pad=1
activation=linear

[region]
anchors = 1.5, 2.5
classes=2
coords=4
num=1
softmax=1
"""


@pytest.fixture
def darknet(tmp_path):
    values = np.random.default_rng(0).uniform(-1, 1, 16 + 108 + 35).astype("<f4")
    values[12:16] += 2  # the variances
    (tmp_path / "a.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + values.tobytes())
    (tmp_path / "a.cfg").write_text(CFG)
    return tmp_path / "a.weights"


def test_darknet_batch_norm_equals_opencv(darknet):
    """The fixture is layer `conv_2` on `PIXELS / 255`, by OpenCV 4.11's `readNetFromDarknet`.

    OpenCV 5 has no Darknet reader.
    """
    theirs = np.load(FIXTURES / "darknet-by-opencv.npy")
    np.testing.assert_allclose(neurodet.load(darknet).heads(PIXELS)[0], theirs, atol=1e-4)


def test_a_size_replaces_one_that_the_cfg_cannot_run_at(darknet, scans, tmp_path):
    expected = neurodet.load(darknet, size=96).blueprint
    darknet.with_suffix(".cfg").write_text(CFG.replace("=64", "=90"))
    with pytest.raises(NeurodetError, match="90x90.*add --size 96"):
        neurodet.load(darknet)
    result = neurodet.convert(darknet, scans, tmp_path / "q.pt", size=96, levels=8, epochs=0)
    assert neurodet.load(result).blueprint == expected.spiking(8)


def test_a_cfg_as_windows_saves_it(darknet):
    expected = neurodet.load(darknet).blueprint
    text = (
        CFG.replace("=", " = ").replace("[maxpool]", "  [maxpool] # halves").replace("\n", "\r\n")
    )
    darknet.with_suffix(".cfg").write_bytes(text.encode("utf-8-sig"))
    assert neurodet.load(darknet).blueprint == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("filters=4", "filters=5", "belongs to another cfg"),
        ("filters=4", "filters=900000000", "number of weights"),
        ("leaky", "hardtan", "hardtan"),
        ("filters=4", "filters=4\nflipped=1", "flipped=1"),
        ("filters=4", "filters=4\nantialiasing=1", "antialiasing=1"),
        ("filters=4", "filters=4\nstride_x=2", "stride_x=2"),
        ("filters=4", "filters=4\nnever_heard_of=1", "never_heard_of=1"),
        ("size=2", "size=2\npadding=4", "padding .2, 2, 2, 2."),
        ("size=2", "size=2\nantialiasing=1", "antialiasing=1"),
        ("num=1", "num=1\nbackground=1", "background=1"),
        ("[maxpool]", "[reorg]", "reorg"),
        ("classes=2", "classes=3", "7 channels"),
    ],
)
def test_a_cfg_that_does_not_fit_is_refused(darknet, old, new, cause):
    darknet.with_suffix(".cfg").write_text(CFG.replace(old, new))
    with pytest.raises(NeurodetError, match=cause):
        neurodet.load(darknet)


def test_truncated_weights_and_a_missing_cfg(darknet):
    with pytest.raises(NeurodetError, match="b.cfg: no such file"):
        neurodet.load(shutil.copy(darknet, darknet.with_stem("b")))
    darknet.write_bytes(darknet.read_bytes()[:-4])
    with pytest.raises(NeurodetError, match="truncated"):
        neurodet.load(darknet)
