"""A loss that makes a QCFS detector follow the float one that it came from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet.models.detector import Detector
from neurodet.training.features import currents, unexplained
from neurodet.training.loop import Forward
from neurodet.training.loss import class_loss, detection_loss
from neurodet.training.optimizer import mixed_precision

FEATURE_WEIGHT = 32.0


class Distillation:
    """Matches the teacher's heads where it sees objects, and its layers everywhere."""

    def __init__(self, teacher: Detector, student: Detector, labels: float) -> None:
        """`labels` weighs the detection loss, which needs labelled images."""
        self.teacher, self.student, self.labels = teacher.eval(), student, labels

    def __call__(self, forward: Forward, pixels: Tensor, objects: Tensor) -> dict[str, Tensor]:
        teacher = self.teacher.to(pixels.device)
        watched = currents(teacher, lambda _, z, step: z * step.view(-1, 1, 1))
        with torch.no_grad(), mixed_precision(pixels.device), watched as wanted:
            targets = teacher(pixels)
        with currents(self.student, lambda n, z, step: unexplained(z, step, wanted[n])) as errors:
            heads = forward(None)
        losses = {
            "heads": self._heads(heads, targets),
            "features": FEATURE_WEIGHT * torch.stack(list(errors.values())).mean(),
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
