"""The anchor-free heads of YOLOv8, YOLO11 and YOLO26.

For each grid cell they give the distances from its centre to a box's left, top, right and bottom,
and then a logit for each class. A distance is in cells: a number, or logits over the whole numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from neurodet.heads.anchors import CLASSES, LARGEST_LOGIT, OBJECTNESS, OBJECTS_PER_IMAGE
from neurodet.heads.format import HeadFormat

if TYPE_CHECKING:
    from torch import Tensor

SIDES = 4


@dataclass(frozen=True)
class Distances(HeadFormat):
    grids: int
    bins: int
    """The logits of a distance, or 1 for a plain number."""

    name = "distances"
    best_class_only = True

    @property
    def box_channels(self) -> int:
        return SIDES * self.bins

    def channels(self, classes: int) -> list[int]:
        return [self.box_channels + classes] * self.grids

    def decode(self, heads: Sequence[np.ndarray], size: int, floor: float = 0.0) -> np.ndarray:
        """Candidates come by head, row and column. Their objectness is 1."""
        least = math.log(floor / (1 - floor)) if 0 < floor < 1 else -math.inf
        found = []
        for head in heads:
            y, x = np.nonzero(head[self.box_channels :].max(0) >= least)
            raw, stride = head.transpose(1, 2, 0)[y, x], size / head.shape[2]
            sides = self._distances(raw[:, : self.box_channels].reshape(-1, SIDES, self.bins))
            before, after = sides[:, :2], sides[:, 2:]
            rows = np.ones((len(raw), CLASSES + raw.shape[1] - self.box_channels), np.float32)
            rows[:, :2] = (np.c_[x, y] + 0.5 + (after - before) / 2) * stride
            rows[:, 2:OBJECTNESS] = (before + after) * stride
            logits = raw[:, self.box_channels :].clip(-4 * LARGEST_LOGIT)
            rows[:, CLASSES:] = 1 / (1 + np.exp(-logits))
            found.append(rows)
        return np.concatenate(found)

    def _distances(self, logits: np.ndarray) -> np.ndarray:
        if self.bins == 1:
            return logits[..., 0]
        odds = np.exp(logits - logits.max(2, keepdims=True))
        return odds @ np.arange(self.bins, dtype=np.float32) / odds.sum(2)

    def fitted(self, sizes: np.ndarray) -> Self:
        return self

    def first_biases(self, cells: Sequence[int], classes: int) -> list[np.ndarray]:
        chances = (OBJECTS_PER_IMAGE / (count * classes) for count in cells)
        return [
            np.array([1] * self.box_channels + [math.log(chance)] * classes, np.float32)
            for chance in chances
        ]

    def loss(self, heads: list[Tensor], objects: Tensor, size: int) -> dict[str, Tensor]:
        from neurodet.heads.distance_loss import detection_loss

        return detection_loss(self, heads, objects, size)

    def distance(self, heads: list[Tensor], targets: list[Tensor]) -> Tensor:
        from neurodet.heads.distance_loss import distance

        return distance(self, heads, targets)

    def importance(self, heads: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        from neurodet.heads.distance_loss import importance

        return importance(self, heads)
