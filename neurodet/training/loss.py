"""The detection loss."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import complete_box_iou

from neurodet.detection.decode import LARGEST_LOGIT, geometry
from neurodet.graph.blueprint import Blueprint
from neurodet.training.assignment import COLUMNS, predictions

BOX_WEIGHT = 4.0


def detection_loss(heads: list[Tensor], targets: Tensor, blueprint: Blueprint) -> dict[str, Tensor]:
    """Box, objectness and class losses, each per assigned prediction.

    Objectness learns the IoU of its own box, so that scores rank boxes by how well they fit.
    """
    weight, image, category, truth, number, cell, stride, anchor = (
        column.squeeze(1) for column in targets.split(COLUMNS, 1)
    )
    logits = predictions(heads, blueprint)
    place = image.long() * logits.shape[1] + number.long()
    raw, presence = logits.flatten(0, 1)[place], logits[..., 4].flatten()

    offset, extent = raw[:, :4].clamp(-LARGEST_LOGIT, LARGEST_LOGIT).chunk(2, 1)
    region = blueprint.decoding == "region"
    centre, size = geometry(offset, extent, cell, stride[:, None], anchor, region)
    boxes = torch.cat([centre - size / 2, centre + size / 2], 1)
    # `complete_box_iou_loss` reads from the GPU, so a step with it cannot be replayed.
    fit = torch.vmap(complete_box_iou)(boxes[:, None], truth[:, None]).flatten()
    present = torch.zeros_like(presence).scatter_reduce_(0, place, weight * fit.detach(), "amax")
    wanted = F.one_hot(category.long(), len(blueprint.classes)).float()
    parts = {
        "box": BOX_WEIGHT * weight @ (1 - fit),
        "objectness": F.binary_cross_entropy_with_logits(presence, present, reduction="sum"),
        "class": weight @ class_loss(raw[:, 5:], wanted, blueprint),
    }
    assigned = weight.sum().clamp_min(len(logits))
    return {name: value / assigned for name, value in parts.items()}


def class_loss(logits: Tensor, probabilities: Tensor, blueprint: Blueprint) -> Tensor:
    """Cross-entropy for each row: over a softmax for region heads, else class by class."""
    if blueprint.decoding == "region":
        return F.cross_entropy(logits, probabilities, reduction="none")
    return F.binary_cross_entropy_with_logits(logits, probabilities, reduction="none").sum(1)
