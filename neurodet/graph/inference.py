"""The one pass that checks each node, and infers the shape, range and scale of its output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError, unhandled
from neurodet.graph.nodes import (
    IMAGE,
    PLAIN_SUM,
    Activation,
    AvgPool,
    Concat,
    Conv,
    MaxPool,
    Neuron,
    Node,
    Pool,
    Spike,
    Upsample,
)
from neurodet.graph.window import HALVING, Window

Shape = tuple[int, int, int]
"""Channels, height and width."""
BYTE = 255


@dataclass(frozen=True, eq=False)
class Value:
    """What is known of a node's output before any weight is. Arrays have one entry a channel.

    An integer n of it stands for `scale·n + offset` steps of the neuron that it came from.
    """

    shape: Shape
    peak: np.ndarray
    """The largest integer that it can be, or infinity where it is not a count."""
    scale: np.ndarray
    offset: np.ndarray
    origins: tuple[str, ...]
    """The neurons, or the image, whose channels make it up, in order."""
    depth: int
    """How many neurons lie on the longest path to it."""
    is_current: bool = False

    @classmethod
    def of(cls, origin: str, shape: Shape, peak: float, depth: int) -> Value:
        """A node's own output, counted in its own steps."""
        peaks, ones, zeros = (np.broadcast_to(float(n), shape[0]) for n in (peak, 1, 0))
        return cls(shape, peaks, ones, zeros, (origin,), depth)

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def grid(self) -> tuple[int, int]:
        return self.shape[1], self.shape[2]

    @property
    def channels_last(self) -> Shape:
        """The shape as the backends lay it out."""
        return *self.grid, self.channels

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def pixels(shape: Shape) -> Value:
    return Value.of(IMAGE, shape, BYTE, depth=0)


def infer(node: Node, inputs: Sequence[Value]) -> Value:
    _check_inputs(node, inputs)
    x = inputs[0]
    match node:
        case Conv():
            if (
                min(node.channels, node.groups) < 1
                or math.gcd(node.channels, x.channels) % node.groups
            ):
                raise _refusal(node, f"{node.channels} channels do not fit {node.groups} groups")
            shape = node.channels, *_grid(node, x)
            return replace(Value.of(node.name, shape, math.inf, x.depth), is_current=True)
        case Activation():
            return Value.of(node.name, x.shape, math.inf, x.depth + 1)
        case Spike():
            limits.check("the number of levels", node.levels, limits.LEVELS)
            return Value.of(node.name, x.shape, node.levels, x.depth + 1)
        case MaxPool():
            return replace(x, shape=(x.channels, *_grid(node, x)))
        case AvgPool():
            return _averaged(node, x)
        case Upsample():
            return replace(x, shape=(x.channels, 2 * x.grid[0], 2 * x.grid[1]))
        case Concat():
            return _joined(node, inputs)
        case _:
            unhandled(node, "inference")


def pool_gain(pool: AvgPool, x: Value) -> int:
    """A 2x2 pool is a plain sum. A wider one is about its side times the mean, within a byte."""
    if pool.gain is not None:
        return pool.gain
    area = pool.window.area
    wanted = PLAIN_SUM if pool.window == HALVING else round(PLAIN_SUM / math.sqrt(area))
    fitting = BYTE * PLAIN_SUM // max(1, x.peak.max() * area)
    return max(1, int(min(wanted, fitting)))


def _averaged(pool: AvgPool, x: Value) -> Value:
    gain = pool_gain(pool, x)
    limits.check(f"the gain of layer {pool.layer}", gain, PLAIN_SUM)
    growth = gain * pool.window.area / PLAIN_SUM
    scale = x.scale / growth
    lost_in_the_shift = 0 if gain == PLAIN_SUM else scale / 2
    return replace(
        x,
        shape=(x.channels, *_grid(pool, x)),
        peak=np.floor(x.peak * growth),
        scale=scale,
        offset=x.offset + lost_in_the_shift,
    )


def _joined(concat: Concat, inputs: Sequence[Value]) -> Value:
    if len({x.grid for x in inputs}) > 1:
        raise NeurodetError(f"layer {concat.layer} joins grids of different sizes")
    channels = sum(x.channels for x in inputs)
    limits.check(f"the channels of layer {concat.layer}", channels, limits.JOINED_CHANNELS)
    return Value(
        (channels, *inputs[0].grid),
        np.concatenate([x.peak for x in inputs]),
        np.concatenate([x.scale for x in inputs]),
        np.concatenate([x.offset for x in inputs]),
        tuple(origin for x in inputs for origin in x.origins),
        max(x.depth for x in inputs),
    )


def _grid(node: Conv | Pool, x: Value) -> tuple[int, int]:
    window = node.window
    if not _is_usual(window) or (isinstance(node, Pool) and window.dilation != (1, 1)):
        geometry = f"size {window.kernel}, stride {window.stride} and padding {window.padding}"
        raise _refusal(node, f"a window of {geometry}, dilated {window.dilation}, is not supported")
    height, width = window.rows.outputs(x.grid[0]), window.columns.outputs(x.grid[1])
    if min(height, width) < 1:
        raise NeurodetError(f"the input is too small for layer {node.layer}")
    return height, width


def _is_usual(window: Window) -> bool:
    """Whether it is within the limit, and never lies on padding alone."""
    return all(
        min(axis.size, axis.stride, axis.dilation) >= 1
        and max(axis.span, axis.stride) <= limits.WINDOW
        and 0 <= axis.before < axis.span
        and 0 <= axis.after < axis.span
        for axis in window.axes
    )


def _check_inputs(node: Node, inputs: Sequence[Value]) -> None:
    if len(inputs) > 1 and isinstance(node, Conv | Neuron | Pool | Upsample):
        raise _refusal(node, "it can read only one layer")
    if any(x.is_current != isinstance(node, Neuron) for x in inputs):
        raise _refusal(node, "a neuron must read a convolution, and nothing else can")
    if IMAGE in node.sources and not isinstance(node, Conv):
        raise _refusal(node, "only a convolution can read the image")


def _refusal(node: Node, cause: str) -> NeurodetError:
    return NeurodetError(f"layer {node.layer}: {cause}")
