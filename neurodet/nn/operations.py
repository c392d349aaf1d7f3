"""The graph's operations on PyTorch's [N, C, H, W] tensors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet.errors import unhandled
from neurodet.graph.nodes import (
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    MaxPool,
    Route,
    Slice,
    Upsample,
    Weighted,
)
from neurodet.graph.window import Window


def current(
    node: Weighted, inputs: list[Tensor], weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    match node:
        case Conv(window=window):
            x, padding = _padded(inputs[0], window, 0)
            return F.conv2d(x, weight, bias, window.stride, padding, window.dilation, node.groups)
        case Add():
            total = inputs[0].new_zeros(()) if bias is None else bias.view(-1, 1, 1)
            for x, gain in zip(inputs, weight.unbind(1), strict=True):
                total = torch.addcmul(total, x, gain)
            return total
        case Attention():
            queries, keys, values = (
                x.flatten(2).unflatten(1, (node.heads, -1))
                for x in (inputs[0] * weight[:, 0], *inputs[1:])
            )
            shares = (queries.mT @ keys).softmax(-1)
            return (values @ shares.mT).reshape(inputs[2].shape)
        case _:
            unhandled(node, "PyTorch")


def route(node: Route, inputs: list[Tensor]) -> Tensor:
    match node:
        case MaxPool():
            x, padding = _padded(inputs[0], node.window, -math.inf)
            return F.max_pool2d(x, node.window.kernel, node.window.stride, padding)
        case AvgPool():
            x, padding = _padded(inputs[0], node.window, 0)
            return F.avg_pool2d(x, node.window.kernel, node.window.stride, padding)
        case Upsample():
            return F.interpolate(inputs[0], scale_factor=2.0)
        case Concat():
            return torch.cat(inputs, 1)
        case Slice():
            first = node.channels[0]
            if node.channels == tuple(range(first, first + len(node.channels))):
                return inputs[0].narrow(1, first, len(node.channels))
            return inputs[0][:, list(node.channels)]
        case _:
            unhandled(node, "PyTorch")


def _padded(x: Tensor, window: Window, value: float) -> tuple[Tensor, tuple[int, int]]:
    """The input, and what is left to pad. PyTorch's operations pad evenly, by half a window."""
    if all(axis.before == axis.after <= axis.span // 2 for axis in window.axes):
        return x, (window.rows.before, window.columns.before)
    return F.pad(x, window.padding, value=value), (0, 0)
