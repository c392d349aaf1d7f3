"""From candidate boxes to detections: a threshold, and suppression within each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurodet.errors import NeurodetError
from neurodet.graph.blueprint import Blueprint
from neurodet.jit import cached_njit


@dataclass(frozen=True)
class Boxes:
    """One image's detections, best first."""

    corners: np.ndarray
    """[n, 4]: x1, y1, x2, y2."""
    scores: np.ndarray
    categories: np.ndarray


@dataclass(frozen=True)
class Selection:
    """Which candidates become detections."""

    confidence: float = 0.25
    iou: float = 0.45
    """A box that overlaps a better one of its class by more than this is dropped."""
    most: int | None = None
    """How many of the best to keep, if not all."""
    every_class: bool = False
    """Let a box count for each class above `confidence`, whatever its head format does."""

    def __post_init__(self) -> None:
        if not (0 <= self.confidence <= 1 and 0 <= self.iou <= 1):
            raise NeurodetError("confidence and iou must be from 0 to 1")


def select(heads: Sequence[np.ndarray], blueprint: Blueprint, selection: Selection) -> Boxes:
    """One image's detections in input pixels."""
    rows = blueprint.head_format.decode(heads, blueprint.size.width, selection.confidence)
    table = rows[:, 5:] * rows[:, 4:5]
    passing = table > selection.confidence
    if blueprint.head_format.best_class_only and not selection.every_class:
        passing &= table == table.max(1, keepdims=True)
    places = np.flatnonzero(passing)
    scores = table.take(places)
    best = np.argsort(-scores, kind="stable")
    which, categories = np.divmod(places[best], table.shape[1])
    most = min(len(best), selection.most or len(best))
    corners, kept = _suppress(rows, which, categories, float(selection.iou), most)
    return Boxes(corners, scores[best[kept]], categories[kept])


@cached_njit(nogil=True, error_model="numpy")
def _suppress(
    rows: np.ndarray, which: np.ndarray, categories: np.ndarray, iou: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The corners and positions of the first `most` candidates that no better one overlaps.

    Each is compared only with those of its class that are kept so far. They form a chain, from
    the class's `latest` through `earlier` to -1.
    """
    corners, kept, n = np.empty((most, 4)), np.empty(most, np.int64), 0
    latest, earlier = np.full(rows.shape[1], -1), np.empty(most, np.int64)
    for i in range(len(which)):
        x, y, w, h = rows[which[i], :4]
        x1, y1, x2, y2 = x - w / 2, y - h / 2, x + w / 2, y + h / 2
        j = latest[categories[i]]
        while j >= 0:
            left, top, right, bottom = corners[j]
            shared = max(0, min(x2, right) - max(x1, left))
            shared *= max(0, min(y2, bottom) - max(y1, top))
            if shared > iou * (w * h + (right - left) * (bottom - top) - shared):
                break
            j = earlier[j]
        if j < 0:
            corners[n, 0], corners[n, 1], corners[n, 2], corners[n, 3] = x1, y1, x2, y2
            kept[n], earlier[n], latest[categories[i]] = i, latest[categories[i]], n
            n += 1
            if n == most:
                break
    return corners[:n], kept[:n]
