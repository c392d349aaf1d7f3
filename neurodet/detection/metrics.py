"""Scores for detections: COCO's average precisions, and F1."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodet.data.dataset import Dataset
from neurodet.detection.matching import IOUS, match
from neurodet.detection.selection import Boxes

CONFIDENCES = np.linspace(0, 1, 201)
RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Scores:
    """Means over the classes that occur. Precision, recall and F1 are at the best `confidence`."""

    map50: float
    map50_95: float
    precision: float
    recall: float
    f1: float
    confidence: float
    images: int
    per_class: dict[str, float]
    """Each class's average precision at IoU 0.5."""
    pr_curves: dict[str, np.ndarray]
    """Each class's precision at `RECALLS`."""
    f1_curve: np.ndarray
    """The mean F1 at `CONFIDENCES`."""
    classes_without_objects: tuple[str, ...]
    """They cannot be scored, so the means leave them out."""
    unreadable: tuple[str, ...] = ()
    """Why each image that was left out could not be read."""

    def to_json(self) -> dict[str, Any]:
        keys = ("map50", "map50_95", "precision", "recall", "f1", "images", "per_class")
        unscored = {"classes_without_objects": list(self.classes_without_objects)}
        return {key: getattr(self, key) for key in keys} | unscored


def score(dataset: Dataset, detections: Sequence[Boxes]) -> Scores:
    """Score each sample's detections, whose corners are shares of the image like its labels."""
    hits, excused = match(dataset, detections)
    scores = np.concatenate([found.scores for found in detections])
    categories = np.concatenate([found.categories for found in detections])
    totals = Counter(o.category for s in dataset.samples for o in s.labels if not o.ignored)
    curves, by_confidence = {}, []
    for category, total in sorted(totals.items()):
        own = np.flatnonzero(categories == category)
        own = own[np.argsort(-scores[own], kind="stable")]
        bits = 1 << np.arange(len(IOUS), dtype=np.uint16)[:, None]
        right, counted = hits[own] & bits > 0, excused[own] & bits == 0
        curves[dataset.classes[category]] = np.array(
            [_precisions(hit[kept], total) for hit, kept in zip(right, counted, strict=True)]
        )
        found, said = (
            np.searchsorted(-scores[own[which[0]]], -CONFIDENCES, "right")
            for which in (right, counted)
        )
        by_confidence.append((found / np.maximum(said, 1), found / total))

    precision, recall = np.swapaxes(by_confidence, 0, 1)
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).mean(0)
    best, averages = int(f1.argmax()), np.mean(list(curves.values()), (0, 2))
    return Scores(
        map50=float(averages[0]),
        map50_95=float(averages.mean()),
        precision=float(precision[:, best].mean()),
        recall=float(recall[:, best].mean()),
        f1=float(f1[best]),
        confidence=float(CONFIDENCES[best]),
        images=len(dataset),
        per_class={name: float(curve[0].mean()) for name, curve in curves.items()},
        pr_curves={name: curve[0] for name, curve in curves.items()},
        f1_curve=f1,
        classes_without_objects=tuple(name for name in dataset.classes if name not in curves),
    )


def _precisions(right: np.ndarray, total: int) -> np.ndarray:
    """The best precision at or past each of `RECALLS`, for detections in order of score."""
    said = np.flatnonzero(right) + 1
    found = np.arange(1, len(said) + 1)
    best = np.maximum.accumulate(np.append(found / said, 0)[::-1])[::-1]
    return best[np.searchsorted(found / total, RECALLS)]
