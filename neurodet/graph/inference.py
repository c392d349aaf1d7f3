"""The one pass that checks each node, and infers the shape, range and scale of its output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError, unhandled
from neurodet.graph.formula import Formula
from neurodet.graph.nodes import (
    IMAGE,
    PLAIN_SUM,
    Activation,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    Linear,
    MaxPool,
    Neuron,
    Node,
    Pool,
    Slice,
    Spike,
    Staircase,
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
    low: np.ndarray
    peak: np.ndarray
    """The least and the largest integer that it can be, or infinities where it is not a count."""
    scale: np.ndarray
    offset: np.ndarray
    origins: tuple[tuple[str, int], ...]
    """The neurons that it comes from, or the image, each with its number of channels."""
    depth: int
    """How many neurons lie on the longest path to it."""
    picks: np.ndarray | None = None
    """Which of its origins' channels it has, unless that is all of them in order."""
    is_current: bool = False

    @classmethod
    def of(cls, origin: str, shape: Shape, low: float, peak: float, depth: int) -> Value:
        """A node's own output, counted in its own steps."""
        lows, peaks, ones, zeros = (np.broadcast_to(float(n), shape[0]) for n in (low, peak, 1, 0))
        return cls(shape, lows, peaks, ones, zeros, ((origin, shape[0]),), depth)

    def picking(self, channels: np.ndarray) -> Value:
        return replace(
            self,
            shape=(len(channels), *self.grid),
            low=self.low[channels],
            peak=self.peak[channels],
            scale=self.scale[channels],
            offset=self.offset[channels],
            picks=self.origin_channels[channels],
        )

    @property
    def origin_channels(self) -> np.ndarray:
        return np.arange(self.channels) if self.picks is None else self.picks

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
    limits.check("the number of input channels", shape[0], limits.INPUT_CHANNELS)
    return Value.of(IMAGE, shape, 0, BYTE, depth=0)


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
            return _current(node, (node.channels, *_grid(node, x)), inputs)
        case Add():
            if len({each.shape for each in inputs}) > 1:
                raise _refusal(node, "it adds maps of different shapes")
            return _current(node, x.shape, inputs)
        case Attention():
            return _attended(node, inputs)
        case Activation():
            _check_formula(node, node.formula, x)
            return Value.of(node.name, x.shape, -math.inf, math.inf, x.depth + 1)
        case Spike():
            limits.check("the number of levels", node.levels, limits.LEVELS)
            return Value.of(node.name, x.shape, 0, node.levels, x.depth + 1)
        case Staircase():
            _check_formula(node, node.formula, x)
            limits.check(f"the levels of layer {node.layer}", node.levels, limits.COUNT)
            limits.check(f"the lowest count of layer {node.layer}", node.lowest, 0, -limits.COUNT)
            return Value.of(node.name, x.shape, node.lowest, node.levels, x.depth + 1)
        case MaxPool():
            return replace(x, shape=(x.channels, *_grid(node, x)))
        case AvgPool():
            return _averaged(node, x)
        case Upsample():
            return replace(x, shape=(x.channels, 2 * x.grid[0], 2 * x.grid[1]))
        case Concat():
            return joined(node, inputs)
        case Slice():
            if not node.channels or not 0 <= min(node.channels) <= max(node.channels) < x.channels:
                raise _refusal(node, f"it takes channels that are not among its {x.channels}")
            return x.picking(np.array(node.channels))
        case _:
            unhandled(node, "inference")


def input_of(node: Linear, inputs: Sequence[Value]) -> Value:
    """What a node's weights read. To an add, each channel is a group, of one input a source."""
    if isinstance(node, Conv):
        return inputs[0]
    stacked = joined(node, inputs)
    return stacked.picking(np.arange(stacked.channels).reshape(len(inputs), -1).T.ravel())


def pool_gain(pool: AvgPool, x: Value) -> int:
    """A 2x2 pool is a plain sum. A wider one is about its side times the mean, within a byte."""
    if pool.gain is not None:
        return pool.gain
    area = pool.window.area
    wanted = PLAIN_SUM if pool.window == HALVING else round(PLAIN_SUM / math.sqrt(area))
    fitting = BYTE * PLAIN_SUM // max(1, x.peak.max() * area)
    return max(1, int(min(wanted, fitting)))


def _current(node: Node, shape: Shape, inputs: Sequence[Value]) -> Value:
    depth = max(x.depth for x in inputs)
    return replace(Value.of(node.name, shape, -math.inf, math.inf, depth), is_current=True)


def _attended(node: Attention, inputs: Sequence[Value]) -> Value:
    if len(inputs) != 3 or inputs[0].shape != inputs[1].shape or inputs[1].grid != inputs[2].grid:
        raise _refusal(node, "it needs queries, keys like them, and values on the same grid")
    if node.heads < 1 or any(x.channels % node.heads for x in inputs):
        raise _refusal(node, f"its channels do not fit {node.heads} heads")
    return _current(node, inputs[2].shape, inputs)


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


def joined(node: Node, inputs: Sequence[Value]) -> Value:
    """A node's inputs, side by side."""
    if len({x.grid for x in inputs}) > 1:
        raise NeurodetError(f"layer {node.layer} joins grids of different sizes")
    channels, picks = sum(x.channels for x in inputs), None
    limits.check(f"the channels of layer {node.layer}", channels, limits.JOINED_CHANNELS)
    if any(x.picks is not None for x in inputs):
        starts = np.cumsum([0, *(sum(count for _, count in x.origins) for x in inputs)])
        picks = np.concatenate(
            [x.origin_channels + n for x, n in zip(inputs, starts, strict=False)]
        )
    return Value(
        (channels, *inputs[0].grid),
        np.concatenate([x.low for x in inputs]),
        np.concatenate([x.peak for x in inputs]),
        np.concatenate([x.scale for x in inputs]),
        np.concatenate([x.offset for x in inputs]),
        tuple(origin for x in inputs for origin in x.origins),
        max(x.depth for x in inputs),
        picks,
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
    if len(inputs) > 1 and isinstance(node, Conv | Neuron | Pool | Upsample | Slice):
        raise _refusal(node, "it can read only one layer")
    if any(x.is_current != isinstance(node, Neuron) for x in inputs):
        raise _refusal(node, "a neuron must read a current, and nothing else can")
    if IMAGE in node.sources and not isinstance(node, Conv):
        raise _refusal(node, "only a convolution can read the image")


def _check_formula(node: Node, formula: Formula, x: Value) -> None:
    terms = list(formula.walk())
    limits.check(f"the terms of layer {node.layer}'s activation", len(terms), limits.FORMULA_TERMS)
    if any(term.op == "Constant" and len(term.values) not in (1, x.channels) for term in terms):
        raise _refusal(node, "its activation needs one value, or one for each channel")


def _refusal(node: Node, cause: str) -> NeurodetError:
    return NeurodetError(f"layer {node.layer}: {cause}")
