"""Scores for detections. faster-coco-eval does the matching and the average precisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from neurodet.data.dataset import Dataset
from neurodet.detection.decode import Boxes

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
    unreadable: tuple[str, ...] = ()
    """Why each image that was left out could not be read."""

    def to_json(self) -> dict[str, Any]:
        keys = ("map50", "map50_95", "precision", "recall", "f1", "images", "per_class")
        return {key: getattr(self, key) for key in keys}


def score(dataset: Dataset, detections: Sequence[Boxes]) -> Scores:
    """Score each sample's detections, whose corners are shares of the image like its labels."""
    truths, guesses = _truths(dataset), _guesses(detections)
    run = COCOeval_faster(_coco(dataset, truths), _coco(dataset, guesses), "bbox")
    run.params.areaRng, run.params.areaRngLbl, run.params.maxDets = [[0, 2]], ["all"], [100]
    run.evaluate()
    run.accumulate()

    counted = np.array([truth["category_id"] for truth in truths if truth["area"] >= 0], int)
    totals = np.bincount(counted, minlength=len(dataset.classes))
    present = np.flatnonzero(totals)
    precisions = run.eval["precision"][:, :, present, 0, 0]
    reached = run.eval["scores"][0, :, present, 0, 0]
    precision, recall = np.array(
        [_by_confidence(precisions[0, :, i], reached[i]) for i in range(len(present))]
    ).transpose(1, 0, 2)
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


def _by_confidence(precision: np.ndarray, reached: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    index = np.maximum((reached[None] > CONFIDENCES[:, None]).sum(1) - 1, 0)
    return precision[index], RECALLS[index]


def _truths(dataset: Dataset) -> list[dict[str, Any]]:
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


def _guesses(detections: Sequence[Boxes]) -> list[dict[str, Any]]:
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


def _coco(dataset: Dataset, annotations: list[dict[str, Any]]) -> COCO:
    for number, annotation in enumerate(annotations, 1):
        annotation["id"] = number
    return COCO(
        {
            "images": [{"id": i} for i in range(len(dataset))],
            "categories": [{"id": i} for i in range(len(dataset.classes))],
            "annotations": annotations,
        }
    )
