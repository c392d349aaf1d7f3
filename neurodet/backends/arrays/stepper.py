"""One time step of a part of a network, node by node. Arrays are [..., height, width, channels]."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import product
from types import ModuleType
from typing import Any

import numpy as np

from neurodet.backends.arrays.neurons import Array, neurons_for
from neurodet.backends.base import Outputs
from neurodet.backends.parts import Part
from neurodet.errors import unhandled
from neurodet.graph.nodes import (
    POOL_SHIFT,
    AvgPool,
    Concat,
    Conv,
    IntegerNode,
    MaxPool,
    Pool,
    Spike,
    Upsample,
)
from neurodet.graph.window import Window


class ArrayStepper:
    def __init__(self, part: Part, xp: ModuleType = np, **device: str) -> None:
        self.part, self.xp, self.device = part, xp, device
        self.network, self.schedule = part.job.network, part.job.schedule
        self.filters = {n.name: self._filters(n) for n in part.nodes if isinstance(n, Conv)}
        self.neurons = {n.name: self._neurons(n) for n in part.nodes if isinstance(n, Spike)}
        self.totals: dict[str, Array] = {}
        """Each head's sum since the frame began."""
        self.tallies: dict[str, tuple[Array, Array]] = {}
        """For each pool: its inputs' counts since the frame began, and what it has sent."""

    def step(self, step: int, inputs: Mapping[str, np.ndarray]) -> Outputs:
        """Take step number `step` of a frame. The image comes in the first, heads in the last."""
        outputs = self.advance(step, inputs)
        return outputs if self.xp is np else {k: v.cpu().numpy() for k, v in outputs.items()}

    def advance(self, step: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """`step`, with the outputs left on the device."""
        values = {name: self._array(value, self.xp.uint8) for name, value in inputs.items()}
        self._compute_all(values, step)
        withheld = () if step == self.schedule.steps - 1 else self.part.job.heads
        return {name: values[name] for name in self.part.outputs if name not in withheld}

    def _compute_all(self, values: dict[str, Array], step: int) -> None:
        for node in self.part.nodes:
            values[node.name] = self._compute(node, list(map(values.get, node.sources)), step)
            if isinstance(node, Spike):
                del values[node.source]  # currents are four times the size of spikes

    def _compute(self, node: IntegerNode, inputs: list[Array], step: int) -> Array:
        xp, x = self.xp, inputs[0]
        match node:
            case Conv() if node.name in self.part.job.heads:
                return self._accumulate(node, self._current(node, x), step)
            case Conv():
                return None if x is None else self._current(node, x)
            case Spike():
                return self._array(self.neurons[node.name].step(step, x), xp.uint8)
            case MaxPool() | AvgPool():
                return self._array(self._rise(node, x, step), xp.uint8)
            case Upsample():
                rows, columns = (xp.arange(2 * n, **self.device) // 2 for n in x.shape[-3:-1])
                return x[..., rows, :, :][..., columns, :]
            case Concat():
                return xp.concatenate(inputs, -1)
            case _:
                unhandled(node, "the array code")

    def _accumulate(self, head: Conv, current: Array, step: int) -> Array:
        self.totals[head.name] = self.totals[head.name] + current if step else current
        return self.totals[head.name]

    def _rise(self, pool: Pool, x: Array, step: int) -> Array:
        """A pool sends the rise in the pooled value of its inputs' running counts."""
        counts, sent = self.tallies[pool.name] if step else (0, 0)
        counts = counts + self._array(x, self.xp.int32)
        pooled = self._pooled(pool, counts)
        if isinstance(pool, AvgPool):
            pooled = (pool.gain * pooled) >> POOL_SHIFT
        self.tallies[pool.name] = counts, pooled
        return pooled - sent

    def _pooled(self, pool: Pool, counts: Array) -> Array:
        """Each window's largest count, or for an average pool their sum."""
        combine = self.xp.add if isinstance(pool, AvgPool) else self.xp.maximum
        return reduce(combine, self._taps(pool.window, counts))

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

    def _taps(self, window: Window, x: Array) -> Iterator[Array]:
        """What each place in the window sees, for all outputs at once."""
        *batch, height, width, channels = x.shape
        left, right, top, bottom = window.padding
        shape = (*batch, top + height + bottom, left + width + right, channels)
        padded = self.xp.zeros(shape, dtype=x.dtype, **self.device)
        padded[..., top : top + height, left : left + width, :] = x
        rows, columns = window.rows.outputs(height), window.columns.outputs(width)
        down, across = window.stride
        for i, j in product(window.rows.taps, window.columns.taps):
            yield padded[..., top + i :: down, left + j :: across, :][..., :rows, :columns, :]

    def _filters(self, conv: Conv) -> Array:
        """[groups, a group's inputs at each place in the window, a group's channels]"""
        weight = self.network.weights[conv.layer].transpose(0, 2, 3, 1)
        filters = weight.reshape(conv.groups, -1, weight[0].size).transpose(0, 2, 1)
        return self._array(np.ascontiguousarray(filters), self.xp.float32)

    def _neurons(self, spike: Spike) -> Any:
        stored = self.network.neurons[spike.layer]
        bias, threshold = (self._array(v, self.xp.int32) for v in (stored.bias, stored.threshold))
        return neurons_for(
            self.schedule, self.part.value(spike.source), bias, threshold, spike.levels
        )

    def _array(self, values: Array, dtype: Any) -> Array:
        return self.xp.asarray(values, dtype=dtype, **self.device)
