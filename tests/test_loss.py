"""The detection loss, against plain loops over the boxes that decoding really gives."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_convert, complete_box_iou_loss

from neurodet.graph.architectures import yolo_lite, yolov7_tiny
from neurodet.heads.anchor_loss import ANCHOR_RATIO, BOX_WEIGHT

SIZE = 96


def learners(box, grids, blueprint):
    """The numbers of the candidates that learn a box: by head, anchor, row and column."""
    (x, y), sides = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
    anchors = [
        (g, a) for g, sizes in zip(grids, blueprint.head_format.anchors, strict=True) for a in sizes
    ]
    ratios = [(sides / torch.tensor(anchor)).log().abs().max().exp() for _, anchor in anchors]
    reach, before = blueprint.head_format.reach, 0
    for (grid, _), ratio in zip(anchors, ratios, strict=True):
        for row, column in product(range(grid), repeat=2):
            near, far = sorted(abs(v * grid / SIZE - c - 0.5) for v, c in ((x, column), (y, row)))
            if near < 0.5 and far < 0.5 + reach and (ratio < ANCHOR_RATIO or ratio == min(ratios)):
                yield before + row * grid + column
        before += grid**2


@pytest.mark.parametrize("architecture", [yolo_lite, yolov7_tiny])
@given(st.integers(0, 10**6), st.integers(0, 6))
def test_the_loss_is_that_of_the_decoded_candidates(architecture, seed, count):
    torch.manual_seed(seed)
    blueprint = architecture(["a", "b", "c"], SIZE)
    form, values = blueprint.head_format, blueprint.graph.values
    heads = [torch.randn(2, *values[head.name].shape) for head in blueprint.graph.heads]
    corners, labels = 48 * torch.rand(count, 2), torch.randint(2, (count, 2))
    objects = torch.column_stack([labels, corners, corners + 4 + 44 * torch.rand(count, 2)])
    found = torch.stack(
        [torch.from_numpy(form.decode([head[i].numpy() for head in heads], SIZE)) for i in range(2)]
    )

    misfits, surprise, wanted = [], 0.0, torch.zeros(found.shape[:2])
    for (image, category), truth in zip(labels, objects[:, 2:], strict=True):
        for number in learners(truth, [head.shape[3] for head in heads], blueprint):
            box = box_convert(found[image, number, :4], "cxcywh", "xyxy")
            misfits.append(complete_box_iou_loss(box, truth).item())
            wanted[image, number] = max(wanted[image, number], 1 - misfits[-1])
            chances = found[image, number, 5:].double()
            others = (
                0
                if architecture is yolo_lite
                else (1 - chances).log().sum() - (1 - chances[category]).log()
            )
            surprise -= (chances[category].log() + others).item()
    presence = F.binary_cross_entropy(found[..., 4], wanted, reduction="sum").item()
    losses, share = form.loss(heads, objects, SIZE), 1 / max(2, len(misfits))
    assert losses["box"].item() == pytest.approx(BOX_WEIGHT * sum(misfits) * share, rel=1e-4)
    assert losses["objectness"].item() == pytest.approx(presence * share, rel=1e-4)
    assert losses["class"].item() == pytest.approx(surprise * share, rel=1e-4)
