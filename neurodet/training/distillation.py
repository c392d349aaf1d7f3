"""A loss that makes a QCFS detector follow the float one that it came from."""

import torch
from torch import Tensor

from neurodet.nn.detector import Detector
from neurodet.training.features import currents, unexplained
from neurodet.training.loop import Forward
from neurodet.training.optimizer import mixed_precision

FEATURE_WEIGHT = 32.0


class Distillation:
    """Matches the teacher's heads where it sees objects, and its layers everywhere."""

    def __init__(self, teacher: Detector, student: Detector, labels: float) -> None:
        """`labels` weighs the detection loss, which needs labelled images."""
        self.teacher, self.student, self.labels = teacher.eval(), student, labels

    def __call__(self, forward: Forward, pixels: Tensor, objects: Tensor) -> dict[str, Tensor]:
        teacher = self.teacher.to(pixels.device)
        watched = currents(teacher, lambda _, z, grain: z * grain.view(-1, 1, 1))
        with torch.no_grad(), mixed_precision(pixels.device), watched as wanted:
            targets = teacher(pixels)
        with currents(self.student, lambda n, z, grain: unexplained(z, grain, wanted[n])) as errors:
            heads = forward(None)
        blueprint = teacher.blueprint
        losses = {
            "heads": blueprint.head_format.distance(heads, targets),
            "features": FEATURE_WEIGHT * torch.stack(list(errors.values())).mean(),
        }
        if self.labels:
            parts = blueprint.head_format.loss(heads, objects, blueprint.size.width).values()
            losses["labels"] = self.labels * torch.stack(list(parts)).sum()
        return losses
