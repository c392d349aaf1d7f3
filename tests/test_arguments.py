"""A wrong argument in Python raises `NeurodetError`, and says what to write instead."""

import numpy as np
import pytest

import neurodet
from neurodet.showcase.demo import CHECKPOINT
from neurodet.showcase.scans import scan

CALLS = {
    "model.detect(image, conf=0.5)": "write `confidence=`",
    "neurodet.run(model, 'a.png', conf=0.5)": "write `confidence=`",
    "model.detect(image, device='cpu')": "write `backend=`",
    "model.heads(image, shedule='rate')": "write `schedule=`",
    "neurodet.train(data, 'x', model='yolo-lite', imgsz=64)": "write `size=`",
    "neurodet.train(data, 'x', model='yolo-lite', activation='silu')": "'qcfs' or 'leaky'",
    "neurodet.train(data, 'x', model='yolo-lite', pool='mean')": "'max' or 'avg'",
    "neurodet.train(data, 'x', model='yolo-lite', epochs='3')": "`epochs` must be a whole number",
    "neurodet.train(data)": "missing a required argument: 'out'",
    "neurodet.export(CHECKPOINT, 'a.net', 64)": "too many positional arguments; it takes",
    "neurodet.export(model)": "`checkpoint` must be a str or a Path",
    "neurodet.load(None)": "`path` must be",
    "neurodet.evaluate(model, ['a.png'])": "`data` must be",
    "neurodet.energy(model, data, steps=2.5)": "`steps` must be a whole number",
    "neurodet.inspect(3)": "`model` must be",
    "neurodet.run(model, [image])": "`model.detect` takes arrays",
    "neurodet.run(model, 'clip.mp4')": "`neurodet.watch`",
    "neurodet.verify(model, against=[1])": "choose from",
    "model.detect(image, confidence='high')": "`confidence` must be a number",
    "model.detect(None)": "`images` must be",
    "model.detect([None])": "an image must be",
    "model.detect(image / 255)": "uint8",
    "model.heads([image, image[1:]])": "uint8",
    "neurodet.load(CHECKPOINT).spikes(image)": "neurodet export",
}


@pytest.mark.parametrize("call", CALLS)
def test_a_wrong_call_says_what_to_write(call, demo_net, scans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"model": neurodet.load(demo_net), "image": scan(0)[0], "data": scans}
    with pytest.raises(neurodet.NeurodetError, match=CALLS[call]):
        eval(call, {"neurodet": neurodet, "CHECKPOINT": CHECKPOINT}, given)
    assert not list(tmp_path.iterdir())


def test_numpys_numbers_serve_as_numbers(demo_net, tmp_path):
    net = neurodet.export(CHECKPOINT, tmp_path / "a.net", size=np.int64(192)).path
    how = {"confidence": 0.5, "schedule": "rate", "steps": 8}
    ours = neurodet.load(net).detect(scan(0)[0], np.float32(0.5), schedule="rate", steps=np.int8(8))
    assert ours == neurodet.load(demo_net).detect(scan(0)[0], **how) != [[]]
