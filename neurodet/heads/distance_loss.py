"""The losses of anchor-free heads, and the assignment of objects to cells."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou, complete_box_iou_loss

from neurodet.heads.distances import SIDES, Distances

LEARNERS = 10
"""An object is learnt by this many of the cells inside it: those that already find it best."""
OVERLAP_POWER, SCORE_POWER = 6.0, 0.5
"""How well a cell finds an object, as in task-aligned learning (Feng et al., ICCV 2021)."""
BOX_WEIGHT, BINS_WEIGHT, CLASS_WEIGHT = 7.5, 1.5, 0.5
BOX_HARM = 2.0
"""That of a squared error in a sure box's side, as a share of the box's size."""


def detection_loss(
    form: Distances, heads: list[Tensor], objects: Tensor, size: int
) -> dict[str, Tensor]:
    """Box and class losses. A class's score learns how well the cell's box fits."""
    sides, logits = _cells(form, heads)
    centres, strides = _centres(heads, size)
    with torch.no_grad():
        boxes = _boxes(_expected(sides), centres, strides)
        matches = [
            _assigned(objects, image, boxes[image], logits[image].sigmoid(), centres, strides)
            for image in range(len(boxes))
        ]
        which, cell, quality = (torch.cat(column) for column in zip(*matches, strict=True))
    image, category, truth = objects[which, 0].long(), objects[which, 1].long(), objects[which, 2:]
    wanted = torch.zeros_like(logits)
    wanted[image, cell, category] = quality

    own, centre, stride = sides[image, cell], centres[cell], strides[cell]
    misfit = BOX_WEIGHT * complete_box_iou_loss(_boxes(_expected(own), centre, stride), truth)
    if form.bins > 1:
        distances = torch.cat([centre - truth[:, :2], truth[:, 2:] - centre], 1) / stride
        bins = torch.arange(form.bins, device=own.device)
        shares = (1 - (distances.clamp(0, form.bins - 1)[..., None] - bins).abs()).clamp(min=0)
        misfit = misfit - BINS_WEIGHT * (shares * own.log_softmax(2)).sum(2).mean(1)
    classes = F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
    total = quality.sum().clamp(min=1)
    return {"box": quality @ misfit / total, "class": CLASS_WEIGHT * classes / total}


def distance(form: Distances, heads: list[Tensor], targets: list[Tensor]) -> Tensor:
    (sides, logits), (their_sides, their_logits) = _cells(form, heads), _cells(form, targets)
    chances = their_logits.sigmoid()
    interest = chances.amax(2)
    classes = F.binary_cross_entropy_with_logits(logits, chances, reduction="sum")
    box = F.smooth_l1_loss(_expected(sides), _expected(their_sides), reduction="none", beta=0.3)
    return (classes + (interest * box.mean(2)).sum()) / interest.sum().clamp(min=len(logits))


def importance(form: Distances, heads: list[Tensor]) -> tuple[list[Tensor], Tensor]:
    harms, found = [], heads[0].new_zeros(())
    for head in heads:
        chances = head[:, form.box_channels :].sigmoid()
        best = chances.amax(1, keepdim=True)
        sides = head[:, : form.box_channels].unflatten(1, (SIDES, -1)).movedim(2, -1)
        distances = _expected(sides)
        slopes = torch.ones_like(sides)
        if form.bins > 1:
            bins = torch.arange(form.bins, device=head.device)
            slopes = sides.softmax(-1) * (bins - distances[..., None])
        extents = (distances + distances.roll(2, 1)).clamp(min=1)
        box = (slopes / extents[..., None]).square().movedim(-1, 2).flatten(1, 2)
        harms.append(torch.cat([BOX_HARM * best * box, chances * (1 - chances)], 1))
        found += best.sum()
    return harms, found


def _cells(form: Distances, heads: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The sides as [images, cells, 4, bins], and the logits as [images, cells, classes]."""
    cells = torch.cat([head.permute(0, 2, 3, 1).flatten(1, 2) for head in heads], 1).float()
    sides = cells[..., : form.box_channels].unflatten(2, (SIDES, form.bins))
    return sides, cells[..., form.box_channels :]


def _centres(heads: list[Tensor], size: int) -> tuple[Tensor, Tensor]:
    """Each cell's (x, y) and stride, in pixels."""
    rows = []
    for head in heads:
        y, x = torch.meshgrid(*(torch.arange(n) + 0.5 for n in head.shape[2:]), indexing="ij")
        rows.append(torch.stack([x, y, torch.ones_like(x)], 2).flatten(0, 1) * size / head.shape[3])
    table = torch.cat(rows).to(heads[0].device)
    return table[:, :2], table[:, 2:]


def _expected(sides: Tensor) -> Tensor:
    if sides.shape[-1] == 1:
        return sides[..., 0]
    return (sides.softmax(-1) * torch.arange(sides.shape[-1], device=sides.device)).sum(-1)


def _boxes(distances: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    before, after = (distances * strides).chunk(2, -1)
    return torch.cat([centres - before, centres + after], -1)


def _assigned(
    objects: Tensor, image: int, boxes: Tensor, chances: Tensor, centres: Tensor, strides: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For one image's assignments: the object, the cell, and the score that it is to learn."""
    (which,) = (objects[:, 0] == image).nonzero(as_tuple=True)
    if not len(which):
        return which, which, objects.new_zeros(0)
    truth = objects[which, 2:]
    middles, halves = (truth[:, :2] + truth[:, 2:]) / 2, (truth[:, 2:] - truth[:, :2]) / 2
    halves = halves.clamp(min=strides.min() / 2)  # so that the smallest object has a cell
    inside = ((centres - middles[:, None]).abs() <= halves[:, None]).all(2)
    overlap = (box_iou(truth, boxes).nan_to_num() + 1e-3) * inside
    merit = chances[:, objects[which, 1].long()].T ** SCORE_POWER * overlap**OVERLAP_POWER
    best = merit.topk(min(LEARNERS, len(boxes))).indices
    chosen = torch.zeros_like(inside).scatter_(1, best, True) & inside
    owner = (overlap * chosen).argmax(0)
    chosen &= owner == torch.arange(len(which), device=owner.device)[:, None]
    merit, overlap = merit * chosen, overlap * chosen
    quality = merit / merit.amax(1, keepdim=True).clamp(min=1e-30) * overlap.amax(1, keepdim=True)
    number, cell = chosen.nonzero(as_tuple=True)
    return which[number], cell, quality[number, cell].clamp(max=1)
