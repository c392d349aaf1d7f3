"""The graph's operations on PyTorch's [N, C, H, W] tensors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet.errors import unhandled
from neurodet.graph.nodes import (
    Activation,
    AvgPool,
    Concat,
    Conv,
    MaxPool,
    Neuron,
    Route,
    Spike,
    Upsample,
)
from neurodet.graph.window import Window
from neurodet.nn.qcfs import staircase


def convolve(conv: Conv, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    window = conv.window
    x, padding = _padded(x, window, 0)
    return F.conv2d(x, weight, bias, window.stride, padding, window.dilation, conv.groups)


def activate(neuron: Neuron, z: Tensor) -> Tensor:
    """It may overwrite `z`."""
    match neuron:
        case Spike():
            return staircase(z, neuron.levels)
        case Activation():
            return F.silu(z) if neuron.function == "silu" else F.leaky_relu(z, neuron.slope, True)
        case _:
            unhandled(neuron, "PyTorch")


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
        case _:
            unhandled(node, "PyTorch")


def _padded(x: Tensor, window: Window, value: float) -> tuple[Tensor, tuple[int, int]]:
    """The input, and what is left to pad. PyTorch's operations pad evenly, by half a window."""
    if all(axis.before == axis.after <= axis.span // 2 for axis in window.axes):
        return x, (window.rows.before, window.columns.before)
    return F.pad(x, window.padding, value=value), (0, 0)
