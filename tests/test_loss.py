"""The detection loss, against the boxes that decoding really gives."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_convert, complete_box_iou_loss

from neurodet.detection.decode import decode
from neurodet.graph.architectures import yolo_lite, yolov7_tiny
from neurodet.training.assignment import COLUMNS, assign
from neurodet.training.loss import BOX_WEIGHT, detection_loss


def decoded(heads, blueprint):
    """One image's candidates, by head, row, column and anchor."""
    rows = decode([head.numpy() for head in heads], blueprint)
    counts = [len(sizes) for sizes in blueprint.anchors]
    ends = np.cumsum([n * head[0].numel() for n, head in zip(counts, heads, strict=True)])
    parts = zip(counts, np.split(rows, ends[:-1]), strict=True)
    ordered = [np.stack(np.split(part, n), 1).reshape(part.shape) for n, part in parts]
    return torch.from_numpy(np.vstack(ordered))


@pytest.mark.parametrize("architecture", [yolo_lite, yolov7_tiny])
@given(st.integers(0, 10**6), st.integers(0, 6))
def test_the_loss_is_that_of_the_decoded_candidates(architecture, seed, count):
    torch.manual_seed(seed)
    blueprint = architecture(["a", "b", "c"], 96)
    shapes = blueprint.graph.shapes(96, 96)
    heads = [torch.randn(2, *shapes[head.name]) for head in blueprint.graph.heads]
    corners, labels = 48 * torch.rand(count, 2), torch.randint(2, (count, 2))
    objects = torch.column_stack([labels, corners, corners + 4 + 44 * torch.rand(count, 2)])
    targets = assign(objects, blueprint)
    real = targets[targets[:, 0] > 0]
    assert {*map(tuple, real[:, 1:7].tolist())} == {*map(tuple, objects.tolist())}

    _, image, _, truth, number, *_ = real.split(COLUMNS, 1)
    found = torch.stack([decoded([head[i] for head in heads], blueprint) for i in range(2)])
    places = list(zip(image[:, 0].long().tolist(), number[:, 0].long().tolist(), strict=True))
    box, wanted = 0.0, torch.zeros(found.shape[:2])
    for place, corners in zip(places, truth, strict=True):
        misfit = complete_box_iou_loss(box_convert(found[place][:4], "cxcywh", "xyxy"), corners)
        box += BOX_WEIGHT * misfit.item()
        wanted[place] = max(wanted[place], 1 - misfit)
    presence = torch.nn.functional.binary_cross_entropy(found[..., 4], wanted, reduction="sum")
    losses, share = detection_loss(heads, targets, blueprint), 1 / max(2, len(real))
    assert losses["box"].item() == pytest.approx(box * share, rel=1e-4)
    assert losses["objectness"].item() == pytest.approx(presence.item() * share, rel=1e-4)
