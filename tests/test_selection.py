"""Suppression against torchvision's, and long lists of images against one image at a time."""

from dataclasses import replace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import batched_nms, box_convert

import neurodet
from neurodet.detection.selection import Selection, select
from neurodet.graph.architectures import ARCHITECTURES
from neurodet.graph.builder import Builder
from neurodet.graph.nodes import IMAGE
from neurodet.heads.formats import Yolov7
from neurodet.nn.detector import Detector
from neurodet.nn.model import TorchModel
from tests.datasets import write
from tests.networks import blueprint_of


@given(st.integers(0, 10**6), st.sampled_from(list(ARCHITECTURES)), st.sampled_from([7, None]))
def test_selection_equals_torchvision(seed, architecture, most):
    rng, blueprint = np.random.default_rng(seed), ARCHITECTURES[architecture]("abc", 96)
    values = blueprint.graph.values
    heads = [
        rng.normal(size=values[h.name].shape).astype(np.float32) for h in blueprint.graph.heads
    ]
    selection = Selection(rng.uniform(0, 0.4), rng.uniform(0.1, 0.9), most, every_class=True)
    ours = select(heads, blueprint, selection)

    rows = torch.from_numpy(blueprint.head_format.decode(heads, 96))
    scores, places = (rows[:, 4:5] * rows[:, 5:]).flatten().sort(descending=True, stable=True)
    places = places[scores > selection.confidence]
    corners = box_convert(rows[places // 3, :4].double(), "cxcywh", "xyxy")
    kept = batched_nms(corners, scores[: len(places)].double(), places % 3, selection.iou)[:most]
    np.testing.assert_allclose(ours.corners, corners[kept], atol=1e-3)
    np.testing.assert_array_equal(ours.categories, places[kept] % 3)


def test_every_object_of_a_crowd_is_found_and_scored(tmp_path):
    # Each of 40x40 cells finds its own small box, whatever the image.
    net = Builder()
    net.head(net.conv(net.conv(IMAGE, 1, 1, 2), 1, 1, 2), 6)
    detector = Detector(replace(blueprint_of(net.graph(160)), head_format=Yolov7((((3.0, 3.0),),))))
    detector["head2"].assign(torch.zeros(6, 1, 1, 1), torch.tensor([0.0, 0, 0, 0, 9, 9]))
    Image.new("RGB", (160, 160)).save(tmp_path / "a.png")
    model, centres = TorchModel(detector), (np.arange(40) + 0.5) / 40
    assert (
        len(model.detect(tmp_path)[0])
        == len(next(neurodet.run(model, tmp_path)).detections)
        == 1600
    )
    rows = (f"0 {x} {y} {3 / 160} {3 / 160}\n" for x in centres for y in centres)
    write(tmp_path, {"a.txt": "".join(rows), "classes.txt": "thing"})
    assert neurodet.evaluate(model, tmp_path).map50 == 1


def test_threads_keep_the_results_and_their_order(demo_net, scans, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    model, files = neurodet.load(demo_net), sorted(scans.parent.rglob("*.png"))
    (broken := tmp_path / "broken.png").write_bytes(b"not a picture")
    results = list(neurodet.run(model, [*files[:8], broken, *files[8:], broken]))
    assert [i for i, result in enumerate(results) if result.error] == [8, 25]
    alone = [model.detect(file)[0] for file in files]
    assert [result.detections for result in results if not result.error] == alone and any(alone)
