"""From a network's heads to candidate boxes.

A head holds, for each anchor and grid cell, x, y, width, height, objectness and one logit per
class. `region` is YOLOv2's reading of them and `yolov7` is YOLOv7's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import register_jitable

from neurodet.graph.blueprint import Blueprint
from neurodet.jit import cached_njit

LARGEST_LOGIT = 20.0
"""`geometry` takes none beyond this, either way."""


@register_jitable
def geometry(
    offset: Any, extent: Any, cell: Any, stride: float, anchor: Any, region: bool
) -> tuple[Any, Any]:
    """A box's centre and size in input pixels, from logits: numbers, or the loss's tensors."""
    within = 1 / (1 + math.e**-offset)
    if region:
        return (cell + within) * stride, anchor * math.e**extent
    return (cell + 2 * within - 0.5) * stride, anchor * (2 / (1 + math.e**-extent)) ** 2


def decode(heads: Sequence[np.ndarray], blueprint: Blueprint, floor: float = 0.0) -> np.ndarray:
    """One image's candidates with objectness of at least `floor`, by head, anchor, row, column.

    Each row is centre x, centre y, width, height, objectness and the class probabilities.
    """
    least = math.log(floor / (1 - floor)) if 0 < floor < 1 else -math.inf
    rows = []
    for head, anchors in zip(heads, blueprint.anchors, strict=True):
        grid = np.ascontiguousarray(head.transpose(1, 2, 0), np.float32)
        grid, stride = (
            grid.reshape(*grid.shape[:2], len(anchors), -1),
            blueprint.size / head.shape[2],
        )
        rows.append(_rows(grid, np.array(anchors), stride, blueprint.decoding == "region", least))
    return np.concatenate(rows)


@cached_njit(nogil=True, error_model="numpy")
def _rows(
    grid: np.ndarray, anchors: np.ndarray, stride: float, region: bool, least: float
) -> np.ndarray:
    height, width, count, values = grid.shape
    rows, n = np.empty((height * width * count, values), np.float32), 0
    for a, y, x in np.ndindex(count, height, width):
        if not grid[y, x, a, 4] >= least:
            continue
        raw, row = grid[y, x, a], rows[n]
        for i, cell in enumerate((x, y)):
            offset = min(max(raw[i], -LARGEST_LOGIT), LARGEST_LOGIT)
            extent = min(max(raw[2 + i], -LARGEST_LOGIT), LARGEST_LOGIT)
            row[i], row[2 + i] = geometry(offset, extent, cell, stride, anchors[a, i], region)
        for i in range(4, 5 if region else values):
            row[i] = 1 / (1 + math.exp(-raw[i]))
        if region:
            top, total = raw[5:].max(), 0.0
            for i in range(5, values):
                row[i] = math.exp(raw[i] - top)
                total += row[i]
            for i in range(5, values):
                row[i] /= total
        n += 1
    return rows[:n]
