"""The losses of anchor heads, and the assignment of objects to anchors and cells."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import complete_box_iou_loss

from neurodet.heads.anchors import CLASSES, LARGEST_LOGIT, OBJECTNESS, AnchorFormat, geometry

ANCHOR_RATIO = 2.5
"""An anchor learns an object if neither side differs by more than this factor."""
BOX_WEIGHT = 4.0
BOX_HARM = 1.0
"""That of a squared error in a sure box's logit. In a score's logit it is at most 1/4."""


def detection_loss(
    form: AnchorFormat, heads: list[Tensor], objects: Tensor, size: int
) -> dict[str, Tensor]:
    """Box, objectness and class losses, each per assigned prediction.

    Objectness learns the IoU of its own box, so that scores rank boxes by how well they fit.
    """
    box = objectness = category = heads[0].new_zeros((), dtype=torch.float32)
    assigned, anchors = 0, [objects.new_tensor(sizes) for sizes in form.anchors]
    levels = zip(heads, anchors, _fitting(objects, anchors), form.readings, strict=True)
    for head, sizes, fits, (spread, exponential, softmax) in levels:
        grid = head.permute(0, 2, 3, 1).unflatten(3, (len(sizes), -1))
        stride = size / head.shape[3]
        which, anchor, cell = _cells(objects, fits, stride, head.shape[2:], form.reach)
        truth = objects[which]
        place = (truth[:, 0].long(), cell[:, 1], cell[:, 0], anchor)
        raw = grid[place].float()

        offset, extent = raw[:, :OBJECTNESS].clamp(-LARGEST_LOGIT, LARGEST_LOGIT).chunk(2, 1)
        centre, sides = geometry(offset, extent, cell, sizes[anchor], spread, exponential)
        centre = centre * stride
        corners = torch.cat([centre - sides / 2, centre + sides / 2], 1)
        misfit = complete_box_iou_loss(corners, truth[:, 2:])
        logits = grid[..., OBJECTNESS].float()
        flat = torch.arange(logits.numel(), device=head.device).view(logits.shape)[place]
        target = logits.new_zeros(logits.numel())
        target.scatter_reduce_(0, flat, 1 - misfit.detach(), "amax")

        box = box + BOX_WEIGHT * misfit.sum()
        objectness = objectness + _binary(logits.flatten(), target)
        wanted = F.one_hot(truth[:, 1].long(), raw.shape[1] - CLASSES).float()
        category = category + _class_loss(raw[:, CLASSES:], wanted, softmax).sum()
        assigned += len(which)
    parts = {"box": box, "objectness": objectness, "class": category}
    return {name: value / max(assigned, len(heads[0])) for name, value in parts.items()}


def distance(form: AnchorFormat, heads: list[Tensor], targets: list[Tensor]) -> Tensor:
    def candidates(maps: list[Tensor]) -> Tensor:
        values = maps[0].shape[1] // len(form.anchors[0])
        return torch.cat([each.permute(0, 2, 3, 1).reshape(-1, values) for each in maps]).float()

    ours, theirs, softmax = candidates(heads), candidates(targets), form.reading.softmax
    interest = theirs[:, OBJECTNESS].sigmoid()
    classes = theirs[:, CLASSES:].softmax(1) if softmax else theirs[:, CLASSES:].sigmoid()
    presence = _binary(ours[:, OBJECTNESS], interest)
    box = F.smooth_l1_loss(ours[:, :4], theirs[:, :4], reduction="none", beta=0.3)
    detail = _class_loss(ours[:, CLASSES:], classes, softmax) + box.sum(1)
    return (presence + interest @ detail) / interest.sum().clamp_min(len(heads[0]))


def importance(form: AnchorFormat, heads: list[Tensor]) -> tuple[list[Tensor], Tensor]:
    harms, found = [], heads[0].new_zeros(())
    for head, anchors in zip(heads, form.anchors, strict=True):
        grid = head.unflatten(1, (len(anchors), -1))
        present, logits = grid[:, :, OBJECTNESS:CLASSES].sigmoid(), grid[:, :, CLASSES:]
        classes = logits.softmax(2) if form.reading.softmax else logits.sigmoid()
        best = classes.amax(2, keepdim=True)
        box = (BOX_HARM * present * best).expand(-1, -1, OBJECTNESS, -1, -1)
        harm = [box, best * present * (1 - present), present * classes * (1 - classes)]
        harms.append(torch.cat(harm, 2).flatten(1, 2))
        found += (present * best).sum()
    return harms, found


def _class_loss(logits: Tensor, probabilities: Tensor, softmax: bool) -> Tensor:
    """Cross-entropy for each row: over a softmax, or else class by class."""
    if softmax:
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
    objects: Tensor, fits: Tensor, stride: float, grid: torch.Size, reach: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The object, anchor and (x, y) cell of each assignment on one head."""
    centres = (objects[:, 2:4] + objects[:, 4:]) / (2 * stride)
    moves = objects.new_tensor([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    last = torch.tensor(grid[::-1], device=objects.device) - 1
    reached = (centres[:, None] + reach * moves).long().clamp(min=0).minimum(last)
    distinct = (reached != reached[:, :1]).any(2)
    distinct[:, 0] = True
    which, anchor, move = (fits[:, :, None] & distinct[:, None]).nonzero(as_tuple=True)
    return which, anchor, reached[which, move]
