"""A loss that makes a QCFS detector follow the float one that it came from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet.models.detector import Detector
from neurodet.training.loop import Forward
from neurodet.training.loss import class_loss, detection_loss
from neurodet.training.optimizer import mixed_precision

FEATURE_WEIGHT = 4.0


class Distillation:
    """Matches the teacher's heads where it sees objects, and its layers everywhere."""

    def __init__(self, teacher: Detector, student: Detector, labels: float) -> None:
        """`labels` weighs the detection loss, which needs labelled images."""
        self.teacher, self.student, self.labels = teacher.eval(), student, labels

    def __call__(self, forward: Forward, pixels: Tensor, objects: Tensor) -> dict[str, Tensor]:
        teacher = self.teacher.to(pixels.device)
        with torch.no_grad(), mixed_precision(pixels.device), _currents(teacher) as wanted:
            targets = teacher(pixels)
        with _currents(self.student) as found:
            heads = forward(None)
        errors = [_unexplained(z, wanted[name]) for name, z in found.items()]
        losses = {
            "heads": self._heads(heads, targets),
            "features": FEATURE_WEIGHT * torch.stack(errors).mean(),
        }
        if self.labels:
            parts = detection_loss(heads, objects, teacher.blueprint).values()
            losses["labels"] = self.labels * torch.stack(list(parts)).sum()
        return losses

    def _heads(self, heads: list[Tensor], targets: list[Tensor]) -> Tensor:
        blueprint = self.teacher.blueprint
        ours, theirs = (
            torch.cat(
                [h.permute(0, 2, 3, 1).reshape(-1, 5 + len(blueprint.classes)) for h in hs]
            ).float()
            for hs in (heads, targets)
        )
        interest = theirs[:, 4].sigmoid()
        classes = (
            theirs[:, 5:].softmax(1) if blueprint.decoding == "region" else theirs[:, 5:].sigmoid()
        )
        presence = F.binary_cross_entropy_with_logits(ours[:, 4], interest, reduction="sum")
        detail = class_loss(ours[:, 5:], classes, blueprint)
        detail = detail + F.smooth_l1_loss(
            ours[:, :4], theirs[:, :4], reduction="none", beta=0.3
        ).sum(1)
        return (presence + interest @ detail) / interest.sum().clamp_min(len(heads[0]))


@contextmanager
def _currents(detector: Detector) -> Iterator[dict[str, Tensor]]:
    """Collect what goes into each activation after the first, in the float detector's units."""
    found = {}

    def keep(layer: Any, _: object, z: Tensor) -> None:
        found[layer.node.name] = z * layer.step.to(z.dtype).view(-1, 1, 1)

    hooks = [detector[conv.name].register_forward_hook(keep) for conv in detector.graph.convs[1:]]
    try:
        yield found
    finally:
        for hook in hooks:
            hook.remove()


def _unexplained(z: Tensor, wanted: Tensor) -> Tensor:
    """The share of `wanted`'s variance that `z` misses. Calibration shifts means on purpose."""
    if z.shape != wanted.shape:  # only one of the two max-pools before its activation
        z, wanted = (
            v if v.numel() == min(z.numel(), wanted.numel()) else F.max_pool2d(v, 2)
            for v in (z, wanted)
        )
    error, wanted = (v - v.mean((0, 2, 3), keepdim=True) for v in (z - wanted, wanted))
    return error.square().mean().float() / (wanted.square().mean().float() + 1e-9)
