"""Which predictions learn which objects."""

import torch
from torch import Tensor

from neurodet.graph.blueprint import Blueprint

ANCHOR_RATIO = 2.5
"""An anchor learns an object if neither side differs by more than this factor."""
REACH = {"region": 0.25, "yolov7": 0.5}
"""How far, in cells, an object's centre may lie outside a cell that learns it."""

COLUMNS = (1, 1, 1, 4, 1, 2, 1, 2)
"""Of a target: weight, image, category and box; the prediction's number, cell, stride, anchor."""
PADDING = (0.0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1)


def assign(objects: Tensor, blueprint: Blueprint) -> Tensor:
    """The targets for objects that are rows of image, category, x1, y1, x2, y2.

    Rows without weight pad them to a power of two, so that a GPU sees only a few shapes.
    """
    shapes = blueprint.graph.shapes(blueprint.size, blueprint.size)
    anchors = [torch.tensor(sizes) for sizes in blueprint.anchors]
    rows, before = [], 0
    for head, sizes, fits in zip(
        blueprint.graph.heads, anchors, _fitting(objects, anchors), strict=True
    ):
        cells = shapes[head.name][2]
        stride = blueprint.size / cells
        which, anchor, cell = _cells(objects, fits, stride, cells, blueprint)
        number = before + (cell[:, 1] * cells + cell[:, 0]) * len(sizes) + anchor
        one = torch.ones(len(which))
        columns = (one, objects[which], number, cell, stride * one, sizes[anchor])
        rows.append(torch.column_stack(columns))
        before += cells**2 * len(sizes)
    count = sum(map(len, rows))
    return torch.cat([*rows, torch.tensor(PADDING).expand(2 ** count.bit_length() - count, -1)])


def predictions(heads: list[Tensor], blueprint: Blueprint) -> Tensor:
    """[images, predictions, 5 + classes], numbered by head, row, column and anchor."""
    shape = (len(heads[0]), -1, 5 + len(blueprint.classes))
    return torch.cat([head.permute(0, 2, 3, 1).reshape(shape) for head in heads], 1).float()


def _fitting(objects: Tensor, anchors: list[Tensor]) -> tuple[Tensor, ...]:
    """For each head, [objects, anchors]: near enough in shape, or the nearest of all."""
    ratios = (objects[:, None, 4:] - objects[:, None, 2:4]) / torch.cat(anchors)
    worst = torch.maximum(ratios, 1 / ratios).amax(2)
    fits = (worst < ANCHOR_RATIO) | (worst == worst.amin(1, keepdim=True))
    return fits.split([len(sizes) for sizes in anchors], 1)


def _cells(
    objects: Tensor, fits: Tensor, stride: float, cells: int, blueprint: Blueprint
) -> tuple[Tensor, Tensor, Tensor]:
    """The object, anchor and (x, y) cell of each assignment on one head."""
    centres = (objects[:, 2:4] + objects[:, 4:]) / (2 * stride)
    moves = objects.new_tensor([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    reached = (centres[:, None] + REACH[blueprint.decoding] * moves).long().clamp(0, cells - 1)
    distinct = (reached != reached[:, :1]).any(2)
    distinct[:, 0] = True
    which, anchor, move = (fits[:, :, None] & distinct[:, None]).nonzero(as_tuple=True)
    return which, anchor, reached[which, move]
