"""Other people's detectors against their references, and training the newer families."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import neurodet
from neurodet.data.discover import open_dataset
from neurodet.detection.sources import frames_of
from neurodet.showcase.scans import write_scans
from tests import modules


def candidates(model, pixels):
    heads = [head[0] for head in model.heads(pixels)]
    return model.blueprint.head_format.decode(heads, pixels.shape[3])


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_an_ultralytics_checkpoint_gives_its_outputs(assets, name):
    expected = np.load(assets / "detectors" / f"{name}.expected.npz")
    model = neurodet.load(assets / "detectors" / f"{name}.pt")
    rows = np.delete(candidates(model, expected["input"]), 4, axis=1)
    np.testing.assert_allclose(rows, expected["output"][0].T, atol=1e-2)
    assert model.classes[0] == "person" and model.blueprint.size == (640, 640)


@pytest.mark.parametrize("name", ["yolov5n.pt", "yolov5n.onnx", "yolo11n.onnx", "yolox_nano.onnx"])
def test_a_detector_gives_onnx_runtimes_outputs(assets, name):
    path, names = assets / "detectors" / name, assets / "detectors" / "yolo-fastest-1.1.names"
    model = neurodet.load(path, names=names if "yolox" in name else None)
    image = open_dataset(assets / "data" / "coco-val").images[0]
    pixels = np.stack(list(frames_of([image], model.blueprint))).transpose(0, 3, 1, 2)
    session, rows = (
        onnxruntime.InferenceSession(path.with_suffix(".onnx")),
        candidates(model, pixels),
    )
    if "yolox" in name:
        theirs = session.run(None, {"images": np.float32(pixels[:, ::-1])})[0][0]
        strides = np.repeat([8, 16, 32], [52**2, 26**2, 13**2])[:, None]
        cells = np.concatenate([np.indices((n, n))[::-1].reshape(2, -1).T for n in (52, 26, 13)])
        theirs[:, :4] = np.c_[theirs[:, :2] + cells, np.exp(theirs[:, 2:4])] * strides
    elif "v5" in name:  # whose reference is in float16
        theirs = session.run(None, {"images": np.float16(pixels / 255)})[0][0]
    else:
        theirs = np.insert(session.run(None, {"images": np.float32(pixels / 255)})[0][0].T, 4, 1, 1)
    slack = 30 if "v5" in name else 1
    np.testing.assert_allclose(rows[:, :4], theirs[:, :4], rtol=1e-3 * slack, atol=1e-2 * slack)
    np.testing.assert_allclose(rows[:, 4:], theirs[:, 4:], atol=1e-3 * slack)


def test_a_converted_detector_keeps_its_score(assets, tmp_path):
    source, data = assets / "detectors" / "yolo-fastest-1.1.weights", assets / "data" / "coco-val"
    for image in open_dataset(assets / "data" / "coco", "train", labelled=False).images[:32]:
        shutil.copy(image, tmp_path)
    net = neurodet.export(source, tmp_path / "a.net", data=tmp_path).path
    floating, spiking = (neurodet.evaluate(model, data).map50 for model in (source, net))
    assert floating > 0.25 and spiking > 0.93 * floating


def test_an_anchor_free_detector_learns_new_classes_and_then_spikes(tmp_path):
    torch.manual_seed(0)
    data, source = write_scans(tmp_path / "data", train=192, val=64), tmp_path / "a.onnx"
    torch.onnx.export(modules.anchor_free().eval(), (torch.zeros(1, 3, 96, 128),), source)
    source.with_suffix(".names").write_text("cat\ndog")
    best = neurodet.train(
        data, tmp_path / "run", init=source, activation="float", epochs=30, batch=8, rate=0.03
    )
    scores = neurodet.export(best, tmp_path / "a.net", data=data).scores
    assert neurodet.load(best).classes == open_dataset(data).classes
    assert min(scores.values()) > 0.3
