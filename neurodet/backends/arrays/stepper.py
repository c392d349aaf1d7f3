"""One time step of a part of a network, node by node. Arrays are [..., height, width, channels]."""

from collections.abc import Iterator, Mapping
from functools import partial, reduce
from itertools import product
from types import ModuleType
from typing import Any

import numpy as np

from neurodet.backends.arrays.neurons import Array, Counts, neurons_for
from neurodet.backends.base import Outputs
from neurodet.backends.parts import Part
from neurodet.errors import unhandled
from neurodet.graph.nodes import (
    IMAGE,
    POOL_SHIFT,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    Counter,
    IntegerNode,
    MaxPool,
    Pool,
    Slice,
    Spike,
    Staircase,
    Upsample,
    Weighted,
)
from neurodet.graph.window import Window
from neurodet.integer import attention
from neurodet.integer.network import TABLE_SIZE

BELOW_ALL = -128


class ArrayStepper:
    def __init__(self, part: Part, xp: ModuleType = np, **device: str) -> None:
        self.part, self.xp, self.device = part, xp, device
        self.network, self.schedule = part.job.network, part.job.schedule
        self.dtype = getattr(xp, np.dtype(self.network.dtype).name)
        self.filters = {n.name: self._filters(n) for n in part.nodes if isinstance(n, Weighted)}
        self.neurons = {n.name: self._neurons(n) for n in part.nodes if isinstance(n, Counter)}
        self.sums: dict[tuple[str, int], Array] = {}
        """Since the frame began: a head's current, and each input of a pool or of attention."""
        self.sent: dict[str, Array] = {}
        """What each pool has sent since then."""
        self.constants: dict[str, Array] = {}

    def step(self, step: int, inputs: Mapping[str, np.ndarray]) -> Outputs:
        """Take step number `step` of a frame. The image comes in the first, heads in the last."""
        outputs = self.advance(step, inputs)
        return outputs if self.xp is np else {k: v.cpu().numpy() for k, v in outputs.items()}

    def advance(self, step: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """`step`, with the outputs left on the device."""
        values = {
            name: self._array(value, self.xp.uint8 if name == IMAGE else self.dtype)
            for name, value in inputs.items()
        }
        self._compute_all(values, step)
        withheld = () if step == self.schedule.steps - 1 else self.part.job.heads
        return {name: values[name] for name in self.part.outputs if name not in withheld}

    def _compute_all(self, values: dict[str, Array], step: int) -> None:
        for node in self.part.nodes:
            values[node.name] = self._compute(node, list(map(values.get, node.sources)), step)
            if isinstance(node, Counter):
                del values[node.source]  # currents are four times the size of spikes

    def _compute(self, node: IntegerNode, inputs: list[Array], step: int) -> Array:
        xp, x = self.xp, inputs[0]
        match node:
            case Conv() if node.name in self.part.job.heads:
                return self._sum(node, self._current(node, x), step)
            case Conv():
                return None if x is None else self._current(node, x)
            case Add():
                pairs = zip(inputs, self.filters[node.name], strict=True)
                return sum(self._array(each, xp.int32) * weight for each, weight in pairs)
            case Attention():
                return self._attend(node, inputs, step)
            case Spike() | Staircase():
                return self._array(self.neurons[node.name].step(step, x), self.dtype)
            case MaxPool() | AvgPool():
                return self._array(self._rise(node, x, step), self.dtype)
            case Upsample():
                rows, columns = (xp.arange(2 * n, **self.device) // 2 for n in x.shape[-3:-1])
                return x[..., rows, :, :][..., columns, :]
            case Concat():
                return xp.concatenate(inputs, -1)
            case Slice():
                return x[..., self._constant(node, node.channels, xp.int64)]
            case _:
                unhandled(node, "the array code")

    def _sum(self, node: IntegerNode, x: Array, step: int, which: int = 0) -> Array:
        key, x = (node.name, which), self._array(x, self.xp.int32)
        self.sums[key] = self.schedule.carry * self.sums[key] + x if step else x
        return self.sums[key]

    def _attend(self, node: Attention, inputs: list[Array], step: int) -> Array:
        """The host gathers the counts, and answers in a frame's last step."""
        xp, counts = self.xp, [self._sum(node, x, step, i) for i, x in enumerate(inputs)]
        if step < self.schedule.steps - 1:
            return 0 * counts[2]
        shares = self._constant(node, attention.SHARES, xp.float64)
        counts = [self._array(each, xp.float64) for each in counts]
        weight, divisor = self.filters[node.name], node.divisor or 1
        return self._array(
            attention.attend(xp, counts, weight, shares, node.heads, divisor), xp.int32
        )

    def _rise(self, pool: Pool, x: Array, step: int) -> Array:
        """A pool sends the change in the pooled value of its inputs' running counts."""
        before = self.schedule.carry * self.sent[pool.name] if step else 0
        pooled = self._pooled(pool, self._sum(pool, x, step))
        if isinstance(pool, AvgPool):
            pooled = (pool.gain * pooled) >> POOL_SHIFT
        self.sent[pool.name] = pooled
        return pooled - before

    def _pooled(self, pool: Pool, counts: Array) -> Array:
        """Each window's largest count, or for an average pool their sum."""
        if isinstance(pool, AvgPool):
            return reduce(self.xp.add, self._taps(pool.window, counts))
        return reduce(self.xp.maximum, self._taps(pool.window, counts, padding=BELOW_ALL))

    def _current(self, conv: Conv, x: Array) -> Array:
        # Every partial sum is an integer below 2^24, so a float32 matrix product is exact. A
        # library's convolution need not be: it may take a Winograd or Fourier shortcut.
        xp, filters = self.xp, self.filters[conv.name]
        groups, fan_in, _ = filters.shape
        by_group = x.reshape(*x.shape[:-1], groups, -1)
        taps = [
            tap.reshape(*tap.shape[:-1], *by_group.shape[-2:]) for tap in self._taps(conv.window, x)
        ]
        patches = xp.concatenate(taps, -1)
        rows = self._array(patches.reshape(-1, groups, fan_in), xp.float32).swapaxes(0, 1)
        current = (rows @ filters).swapaxes(0, 1)
        return self._array(current, xp.int32).reshape(*patches.shape[:-2], conv.channels)

    def _taps(self, window: Window, x: Array, padding: int = 0) -> Iterator[Array]:
        """What each place in the window sees, for all outputs at once."""
        *batch, height, width, channels = x.shape
        left, right, top, bottom = window.padding
        shape = (*batch, top + height + bottom, left + width + right, channels)
        padded = self.xp.full(shape, padding, dtype=x.dtype, **self.device)
        padded[..., top : top + height, left : left + width, :] = x
        rows, columns = window.rows.outputs(height), window.columns.outputs(width)
        down, across = window.stride
        for i, j in product(window.rows.taps, window.columns.taps):
            yield padded[..., top + i :: down, left + j :: across, :][..., :rows, :columns, :]

    def _filters(self, node: Weighted) -> Array:
        """A conv's are [groups, a group's inputs at each place in the window, its channels]."""
        xp, weight = self.xp, self.network.weights[node.layer]
        if isinstance(node, Attention):
            return self._array(weight.ravel(), xp.float64)
        if isinstance(node, Add):
            return self._array(weight[:, :, 0, 0].T.copy(), xp.int32)
        filters = weight.transpose(0, 2, 3, 1).reshape(node.groups, -1, weight[0].size)
        return self._array(filters.transpose(0, 2, 1).copy(), xp.float32)

    def _neurons(self, neuron: Counter) -> Any:
        stored, whole = (
            self.network.neurons[neuron.layer],
            partial(self._array, dtype=self.xp.int32),
        )
        table = None if stored.table is None else whole(stored.table.ravel())
        rows = whole(TABLE_SIZE * np.arange(len(stored.bias)))
        counts = Counts(whole(stored.bias), whole(stored.threshold), neuron.levels, table, rows)
        return neurons_for(self.schedule, self.part.value(neuron.source), counts)

    def _constant(self, node: IntegerNode, values: Any, dtype: Any) -> Array:
        """A node's constant, which is copied to the device only once."""
        if node.name not in self.constants:
            self.constants[node.name] = self._array(values, dtype)
        return self.constants[node.name]

    def _array(self, values: Array, dtype: Any) -> Array:
        return self.xp.asarray(values, dtype=dtype, **self.device)
