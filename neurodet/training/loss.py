"""The detection loss, and the assignment of objects to anchors and cells."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import complete_box_iou_loss

from neurodet.detection.decode import LARGEST_LOGIT, geometry
from neurodet.graph.blueprint import Blueprint

ANCHOR_RATIO = 2.5
"""An anchor learns an object if neither side differs by more than this factor."""
REACH = {"region": 0.25, "yolov7": 0.5}
"""How far, in cells, an object's centre may lie outside a cell that learns it."""
BOX_WEIGHT = 4.0


def detection_loss(heads: list[Tensor], objects: Tensor, blueprint: Blueprint) -> dict[str, Tensor]:
    """Box, objectness and class losses, each per assigned prediction.

    `objects` has rows of image, category, x1, y1, x2, y2. Objectness learns the IoU of its own
    box, so that scores rank boxes by how well they fit.
    """
    box = objectness = category = heads[0].new_zeros((), dtype=torch.float32)
    assigned = 0
    anchors = [objects.new_tensor(sizes) for sizes in blueprint.anchors]
    for head, sizes, fits in zip(heads, anchors, _fitting(objects, anchors), strict=True):
        grid = head.permute(0, 2, 3, 1).unflatten(3, (len(sizes), -1))
        stride = blueprint.size / head.shape[3]
        which, anchor, cell = _cells(objects, fits, stride, head.shape[3], blueprint)
        truth = objects[which]
        place = (truth[:, 0].long(), cell[:, 1], cell[:, 0], anchor)
        raw = grid[place].float()

        offset, extent = raw[:, :4].clamp(-LARGEST_LOGIT, LARGEST_LOGIT).chunk(2, 1)
        region = blueprint.decoding == "region"
        centre, size = geometry(offset, extent, cell, stride, sizes[anchor], region)
        misfit = complete_box_iou_loss(
            torch.cat([centre - size / 2, centre + size / 2], 1), truth[:, 2:]
        )
        logits = grid[..., 4].float()
        flat = torch.arange(logits.numel(), device=head.device).view(logits.shape)[place]
        target = logits.new_zeros(logits.numel())
        target.scatter_reduce_(0, flat, 1 - misfit.detach(), "amax")

        box = box + BOX_WEIGHT * misfit.sum()
        objectness = objectness + _binary(logits.flatten(), target)
        wanted = F.one_hot(truth[:, 1].long(), len(blueprint.classes)).float()
        category = category + class_loss(raw[:, 5:], wanted, blueprint).sum()
        assigned += len(which)
    parts = {"box": box, "objectness": objectness, "class": category}
    return {name: value / max(assigned, len(heads[0])) for name, value in parts.items()}


def class_loss(logits: Tensor, probabilities: Tensor, blueprint: Blueprint) -> Tensor:
    """Cross-entropy for each row: over a softmax for region heads, else class by class."""
    if blueprint.decoding == "region":
        return F.cross_entropy(logits, probabilities, reduction="none")
    return F.binary_cross_entropy_with_logits(logits, probabilities, reduction="none").sum(1)


def _binary(logits: Tensor, target: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target, reduction="sum")


def _fitting(objects: Tensor, anchors: list[Tensor]) -> tuple[Tensor, ...]:
    """For each head, [objects, anchors]: near enough in shape, or the nearest of all."""
    ratios = (objects[:, None, 4:] - objects[:, None, 2:4]) / torch.cat(anchors)
    worst = torch.maximum(ratios, 1 / ratios).amax(2)
    fits = (worst < ANCHOR_RATIO) | (worst == worst.amin(1, keepdim=True))
    return fits.split([len(sizes) for sizes in anchors], 1)


def _cells(
    objects: Tensor, fits: Tensor, stride: float, cells: int, blueprint: Blueprint
) -> tuple[Tensor, Tensor, Tensor]:
    """The object, anchor and (x, y) cell of each assignment on one head."""
    centres = (objects[:, 2:4] + objects[:, 4:]) / (2 * stride)
    moves = objects.new_tensor([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    reached = (centres[:, None] + REACH[blueprint.decoding] * moves).long().clamp(0, cells - 1)
    distinct = (reached != reached[:, :1]).any(2)
    distinct[:, 0] = True
    which, anchor, move = (fits[:, :, None] & distinct[:, None]).nonzero(as_tuple=True)
    return which, anchor, reached[which, move]
