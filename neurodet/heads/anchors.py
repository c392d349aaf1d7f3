"""Heads that give, for each anchor and grid cell, x, y, width, height, objectness and classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numba.extending import register_jitable

from neurodet.errors import NeurodetError
from neurodet.heads.format import HeadFormat
from neurodet.jit import cached_njit

if TYPE_CHECKING:
    from torch import Tensor

Anchors = tuple[tuple[tuple[float, float], ...], ...]
OBJECTNESS, CLASSES = 4, 5
"""Where these begin among an anchor's values."""
LARGEST_LOGIT = 20.0
"""`geometry` takes none beyond this, either way."""
OBJECTS_PER_IMAGE = 8
"""What a new head expects to find, spread over its cells."""


class Reading(NamedTuple):
    """How logits become a box and its classes."""

    spread: float
    """The width, in cells, of the range that a centre can take. With 0 it takes any."""
    exponential: bool
    """Whether a side is its anchor's times exp(t), and not times (2σ(t))²."""
    softmax: bool
    """Whether classes compete, and do not each have a sigmoid."""


@dataclass(frozen=True)
class AnchorFormat(HeadFormat):
    anchors: Anchors
    """For each head, the (width, height) of its anchors in input pixels."""

    reading: ClassVar[Reading]
    reach: ClassVar[float]
    """How far, in cells, an object's centre may lie outside a cell that learns it."""

    def __post_init__(self) -> None:
        if not all(0 < side < math.inf for head in self.anchors for pair in head for side in pair):
            raise NeurodetError("a head has an anchor that is not positive")

    @property
    def readings(self) -> list[Reading]:
        """That of each head."""
        return [self.reading] * len(self.anchors)

    def channels(self, classes: int) -> list[int]:
        return [len(anchors) * (CLASSES + classes) for anchors in self.anchors]

    def decode(self, heads: Sequence[np.ndarray], size: int, floor: float = 0.0) -> np.ndarray:
        """Candidates come by head, anchor, row and column."""
        least = math.log(floor / (1 - floor)) if 0 < floor < 1 else -math.inf
        rows = []
        for head, anchors, reading in zip(heads, self.anchors, self.readings, strict=True):
            _, height, width = head.shape
            grid = np.ascontiguousarray(head.transpose(1, 2, 0), np.float32)
            grid = grid.reshape(height, width, len(anchors), -1)
            rows.append(_candidates(grid, np.array(anchors), size / width, least, *reading))
        return np.concatenate(rows)

    def fitted(self, sizes: np.ndarray) -> Self:
        """As many anchors as now, by k-means on the logarithms of the sizes."""
        points = np.log(np.maximum(sizes, 2.0, dtype=float))
        counts = [len(head) for head in self.anchors]
        # Starting from quantiles of area, and not at random, makes the result repeatable.
        ranks = ((np.arange(sum(counts)) + 0.5) / sum(counts) * len(points)).astype(int)
        centres = points[np.argsort(points.sum(1), kind="stable")[ranks]]
        for _ in range(50):
            nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
            for k in np.unique(nearest):
                centres[k] = points[nearest == k].mean(0)
        ordered = np.exp(centres[np.argsort(centres.sum(1))]).round(1)
        heads = np.split(ordered, np.cumsum(counts)[:-1])
        return replace(self, anchors=tuple(tuple(map(tuple, head.tolist())) for head in heads))

    def first_biases(self, cells: Sequence[int], classes: int) -> list[np.ndarray]:
        biases = []
        for count, anchors in zip(cells, self.anchors, strict=True):
            bias = np.zeros((len(anchors), CLASSES + classes), np.float32)
            bias[:, OBJECTNESS] = math.log(OBJECTS_PER_IMAGE / (count * len(anchors)))
            bias[:, CLASSES:] = -math.log(classes)
            biases.append(bias.ravel())
        return biases

    def loss(self, heads: list[Tensor], objects: Tensor, size: int) -> dict[str, Tensor]:
        from neurodet.heads.anchor_loss import detection_loss

        return detection_loss(self, heads, objects, size)

    def distance(self, heads: list[Tensor], targets: list[Tensor]) -> Tensor:
        from neurodet.heads.anchor_loss import distance

        return distance(self, heads, targets)

    def importance(self, heads: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        from neurodet.heads.anchor_loss import importance

        return importance(self, heads)


@register_jitable
def geometry(
    offset: Any, extent: Any, cell: Any, anchor: Any, spread: float, exponential: bool
) -> tuple[Any, Any]:
    """A box's centre in cells and its size in pixels, from logits: numbers, or tensors."""
    centre = cell + spread / (1 + math.e**-offset) - (spread - 1) / 2 if spread else cell + offset
    if exponential:
        return centre, anchor * math.e**extent
    return centre, anchor * (2 / (1 + math.e**-extent)) ** 2


@cached_njit(nogil=True, error_model="numpy")
def _candidates(
    grid: np.ndarray,
    anchors: np.ndarray,
    stride: float,
    least: float,
    spread: float,
    exponential: bool,
    softmax: bool,
) -> np.ndarray:
    height, width, count, values = grid.shape
    rows, n = np.empty((height * width * count, values), np.float32), 0
    for a, y, x in np.ndindex(count, height, width):
        if not grid[y, x, a, OBJECTNESS] >= least:
            continue
        raw, row = grid[y, x, a], rows[n]
        for i, cell in enumerate((x, y)):
            offset = min(max(raw[i], -LARGEST_LOGIT), LARGEST_LOGIT)
            extent = min(max(raw[2 + i], -LARGEST_LOGIT), LARGEST_LOGIT)
            centre, side = geometry(offset, extent, cell, anchors[a, i], spread, exponential)
            row[i], row[2 + i] = centre * stride, side
        for i in range(OBJECTNESS, CLASSES if softmax else values):
            row[i] = 1 / (1 + math.exp(-raw[i]))
        if softmax:
            top, total = raw[CLASSES:].max(), 0.0
            for i in range(CLASSES, values):
                row[i] = math.exp(raw[i] - top)
                total += row[i]
            for i in range(CLASSES, values):
                row[i] /= total
        n += 1
    return rows[:n]
