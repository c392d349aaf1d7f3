"""Scores for detections. faster-coco-eval does the matching and the average precisions."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from neurodet.data.dataset import Dataset
from neurodet.detection.decode import Boxes

CONFIDENCES = np.linspace(0, 1, 201)
IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)

Annotation = dict[str, Any]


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
    unreadable: tuple[str, ...] = ()
    """Why each image that was left out could not be read."""

    def to_json(self) -> dict[str, Any]:
        keys = ("map50", "map50_95", "precision", "recall", "f1", "images", "per_class")
        return {key: getattr(self, key) for key in keys}


@contextmanager
def _uncollected() -> Iterator[None]:
    """Scoring makes a dictionary for each box, which the collector would rescan many times."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_uncollected()
def score(dataset: Dataset, detections: Sequence[Boxes]) -> Scores:
    """Score each sample's detections, whose corners are shares of the image like its labels."""
    truths, guesses = _truths(dataset), _guesses(detections)
    for annotations in (truths, guesses):
        for number, annotation in enumerate(annotations, 1):
            annotation["id"] = number
    result = _evaluated(dataset, truths, guesses, IOUS)
    # The library lists the matches of all IoUs together, so those at 0.5 take a second, small run.
    near = [guesses[i] for i in sorted({guess for guess, _ in _pairs(result)})]
    matches = _pairs(_evaluated(dataset, truths, near, IOUS[:1]))

    counted = np.array([truth["category_id"] for truth in truths if truth["area"] >= 0], int)
    totals = np.bincount(counted, minlength=len(dataset.classes))
    present = np.flatnonzero(totals)
    precisions = result["precision"][:, :, present, 0, 0]
    precision, recall = _by_confidence(matches, truths, guesses, totals)[:, present]
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).mean(0)
    best = int(f1.argmax())
    curves = {dataset.classes[k]: precisions[0, :, i] for i, k in enumerate(present)}
    return Scores(
        map50=float(precisions[0].mean()),
        map50_95=float(precisions.mean()),
        precision=float(precision[:, best].mean()),
        recall=float(recall[:, best].mean()),
        f1=float(f1[best]),
        confidence=float(CONFIDENCES[best]),
        images=len(dataset),
        per_class={name: float(curve.mean()) for name, curve in curves.items()},
        pr_curves=curves,
        f1_curve=f1,
    )


def _evaluated(
    dataset: Dataset, truths: list[Annotation], guesses: list[Annotation], ious: np.ndarray
) -> dict[str, Any]:
    run = COCOeval_faster(_coco(dataset, truths), _coco(dataset, guesses), "bbox")
    run.params.areaRng, run.params.areaRngLbl, run.params.maxDets = [[0, 2]], ["all"], [100]
    run.params.iouThrs = ious
    run.evaluate()
    run.accumulate()
    return dict(run.eval)


def _pairs(result: dict[str, Any]) -> list[tuple[int, int]]:
    """The positions of each guess and the truth that it matched."""
    return [(int(a) - 1, int(b) - 1) for a, b in (key.split("_") for key in result["matched"])]


def _by_confidence(
    matches: list[tuple[int, int]],
    truths: list[Annotation],
    guesses: list[Annotation],
    totals: np.ndarray,
) -> np.ndarray:
    """Precision and recall, [2, classes, `CONFIDENCES`], from the matches at IoU 0.5."""
    hit, counted = np.zeros(len(guesses)), np.ones(len(guesses))
    for guess, truth in matches:
        hit[guess] = counted[guess] = truths[truth]["area"] >= 0
    columns = ([guess[key] for guess in guesses] for key in ("category_id", "score"))
    sample, bins = (
        np.column_stack(list(columns)),
        [np.arange(len(totals) + 1), np.r_[CONFIDENCES, 2]],
    )
    hits, found = (
        np.histogramdd(sample, bins, weights=weights)[0][:, ::-1].cumsum(1)[:, ::-1]
        for weights in (hit, counted)
    )
    return np.array([hits / np.maximum(found, 1), hits / np.maximum(totals, 1)[:, None]])


def _truths(dataset: Dataset) -> list[Annotation]:
    # A difficult object gets an area outside the scored range. COCO's rules then neither
    # reward nor punish a box on it, which is what VOC's rules ask.
    return [
        {
            "image_id": image,
            "category_id": label.category,
            "bbox": [*label.box[:2], label.box[2] - label.box[0], label.box[3] - label.box[1]],
            "area": -1.0 if label.ignored else 1.0,
            "iscrowd": int(label.crowd),
        }
        for image, sample in enumerate(dataset.samples)
        for label in sample.labels
    ]


def _guesses(detections: Sequence[Boxes]) -> list[Annotation]:
    return [
        {"image_id": image, "category_id": category, "bbox": box, "score": value, "area": 1.0}
        for image, found in enumerate(detections)
        for category, value, box in zip(
            found.categories.tolist(),
            found.scores.tolist(),
            np.hstack([found.corners[:, :2], found.corners[:, 2:] - found.corners[:, :2]]).tolist(),
            strict=True,
        )
    ]


def _coco(dataset: Dataset, annotations: list[Annotation]) -> COCO:
    return COCO(
        {
            "images": [{"id": i} for i in range(len(dataset))],
            "categories": [{"id": i} for i in range(len(dataset.classes))],
            "annotations": annotations,
        }
    )
