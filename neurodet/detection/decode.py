"""From a network's heads to boxes.

A head holds, for each anchor and grid cell, x, y, width, height, objectness and one logit per
class. `region` is YOLOv2's reading of them and `yolov7` is YOLOv7's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from neurodet.graph.blueprint import Blueprint, Decoding

MOST_CANDIDATES = 1000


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
    most: int = 300
    every_class: bool = False
    """Let a YOLOv7 box count for each class above `confidence`, as a region box always does."""


def geometry(
    raw: Any, cell: Any, stride: Any, anchor: Any, decoding: Decoding, xp: ModuleType = np
) -> tuple[Any, Any]:
    """Centres and sizes in input pixels from [n, 4] logits. `xp` is NumPy or PyTorch."""
    squashed = _sigmoid(raw, xp)
    if decoding == "region":
        return (cell + squashed[:, :2]) * stride, anchor * xp.exp(raw[:, 2:].clip(-20, 20))
    return (cell + 2 * squashed[:, :2] - 0.5) * stride, anchor * (2 * squashed[:, 2:]) ** 2


def decode(heads: Sequence[np.ndarray], blueprint: Blueprint, floor: float = 0.0) -> np.ndarray:
    """One image's candidates with objectness of at least `floor`, by head, anchor, row, column.

    Each row is centre x, centre y, width, height, objectness and the class probabilities.
    """
    least = np.log(floor / (1 - floor)) if 0 < floor < 1 else -np.inf
    rows, cells, strides, anchors = [], [], [], []
    for head, sizes in zip(heads, blueprint.anchors, strict=True):
        grid = head.reshape(len(sizes), -1, *head.shape[1:])
        a, y, x = np.nonzero(grid[:, 4] >= least)
        rows.append(grid[a, :, y, x])
        cells.append(np.array((x, y), np.float32).T)
        strides.append(np.full((len(a), 1), blueprint.size / head.shape[2], np.float32))
        anchors.append(np.array(sizes, np.float32)[a])
    raw, cell, stride, anchor = map(np.concatenate, (rows, cells, strides, anchors))
    raw[:, :2], raw[:, 2:4] = geometry(raw[:, :4], cell, stride, anchor, blueprint.decoding)
    if blueprint.decoding == "region":
        odds = np.exp(raw[:, 5:] - raw[:, 5:].max(1, keepdims=True))
        raw[:, 4], raw[:, 5:] = _sigmoid(raw[:, 4]), odds / odds.sum(1, keepdims=True)
    else:
        raw[:, 4:] = _sigmoid(raw[:, 4:])
    return raw


def select(heads: Sequence[np.ndarray], blueprint: Blueprint, selection: Selection) -> Boxes:
    """One image's detections in input pixels, after non-maximum suppression within each class."""
    rows = decode(heads, blueprint, selection.confidence)
    table = rows[:, 5:] * rows[:, 4:5]
    passing = table > selection.confidence
    if blueprint.decoding == "yolov7" and not selection.every_class:
        passing &= table == table.max(1, keepdims=True)
    row, categories = np.nonzero(passing)
    scores = table[row, categories]
    best = np.argsort(-scores, kind="stable")[:MOST_CANDIDATES]
    boxes, scores, categories = rows[row[best], :4].astype(float), scores[best], categories[best]
    boxes[:, :2] -= boxes[:, 2:] / 2
    # Suppression takes quadratic time and goes best first, so a prefix that leaves enough will do.
    for n in (2 * selection.most, 4 * selection.most, MOST_CANDIDATES):
        best_n: Any = boxes[:n], scores[:n], categories[:n].astype(np.int32)
        kept = cv2.dnn.NMSBoxesBatched(*best_n, score_threshold=0, nms_threshold=selection.iou)  # type: ignore[misc]
        if len(kept) >= selection.most or n >= len(boxes):
            break
    keep = np.array(kept, int)[: selection.most]
    boxes[:, 2:] += boxes[:, :2]
    return Boxes(boxes[keep], scores[keep], categories[keep])


def _sigmoid(logits: Any, xp: ModuleType = np) -> Any:
    return 1 / (1 + xp.exp(-logits.clip(-60, 60)))
