"""The three schedules as plain array code, one time step at a time.

It runs on NumPy, as the reference for every other backend, and on PyTorch, for CUDA and for CPUs
that the native kernels do not cover. Arrays are [..., height, width, channels].
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

from neurodet.backends.parts import Part
from neurodet.graph.network import POOL_SHIFT
from neurodet.graph.nodes import IMAGE, Concat, Conv, Pool, Upsample

Array = Any


class ArrayStepper:
    def __init__(self, part: Part, xp: ModuleType = np, **device: str) -> None:
        self.part, self.xp, self.device = part, xp, device
        self.network, self.schedule = part.job.network, part.job.schedule
        convs = [node for node in part.nodes if isinstance(node, Conv)]
        self.weights = {
            conv.name: self._array(
                self.network.weight(conv).transpose(2, 3, 1, 0).reshape(-1, conv.channels),
                xp.float32,
            )
            for conv in convs
        }
        self.neurons = {
            name: (self._array(layer.bias, xp.int32), self._array(layer.threshold, xp.int32))
            for name, layer in self.network.neurons.items()
        }
        self.state: dict[tuple[str, str], Array] = {}

    def step(self, step: int, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Take step number `step` of a frame. The image comes in the first, heads in the last."""
        outputs = self.advance(step, inputs)
        return outputs if self.xp is np else {k: v.cpu().numpy() for k, v in outputs.items()}

    def advance(self, step: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """`step`, with the outputs left on the device."""
        xp, state = self.xp, self.state
        values = {name: self._array(value, xp.uint8) for name, value in inputs.items()}
        for node in self.part.nodes:
            x = values.get(node.sources[0])
            match node:
                case Conv(op="head"):
                    before = state[node.name, "total"] if step else 0
                    y = state[node.name, "total"] = before + self._current(node, x)
                case Conv():
                    y = self._array(self._fire(node, x, step), xp.uint8)
                case Pool():
                    y = self._array(self._pool(node, x, step), xp.uint8)
                case Upsample():
                    rows, columns = (xp.arange(2 * n, **self.device) // 2 for n in x.shape[-3:-1])  # type: ignore[union-attr]
                    y = x[..., rows, :, :][..., columns, :]  # type: ignore[index]
                case Concat():
                    y = xp.concatenate([values[source] for source in node.sources], -1)
            values[node.name] = y
        withheld = () if step == self.schedule.steps - 1 else self.part.job.heads
        return {name: values[name] for name in self.part.outputs if name not in withheld}

    def _fire(self, node: Conv, x: Array, step: int) -> Array:
        name, state, levels = node.name, self.state, self.network.levels
        bias, threshold = self.neurons[name]
        if self.schedule.name == "graded":
            return ((self._current(node, x) + bias + threshold // 2) // threshold).clip(0, levels)
        if self.schedule.name == "exact":
            current = 0 if x is None else self._current(node, x)
            if step == 0:
                state[name, "firing"] = state.get((name, "filling"), 0 * current)
                state[name, "filling"] = bias + threshold // 2
            state[name, "filling"] = state[name, "filling"] + current
            potential = state[name, "firing"]
        else:
            threshold = levels * threshold
            if x is not None:
                gain = 1 if node.sources[0] == IMAGE else levels
                state[name, "drive"] = gain * self._current(node, x) + bias
            potential = (state[name, "firing"] if step else threshold // 2) + state[name, "drive"]
        spikes = potential >= threshold
        state[name, "firing"] = potential - spikes * threshold
        return spikes

    def _pool(self, node: Pool, x: Array, step: int) -> Array:
        """A pool sends the rise in the pooled value of its inputs' running counts."""
        name, state = node.name, self.state
        counts, before = state[name, "counts"] if step else (0, 0)
        counts = counts + self._array(x, self.xp.int32)
        pooled = self._pooled(node, counts)
        if node.kind == "avg":
            pooled = (self.network.gains[name] * pooled) >> POOL_SHIFT
        state[name, "counts"] = counts, pooled
        return pooled - before

    def _pooled(self, node: Pool, counts: Array) -> Array:
        """Each window's largest count, or for an average pool their sum."""
        combine = self.xp.maximum if node.kind == "max" else self.xp.add
        return reduce(combine, self._windows(node, counts))

    def _current(self, node: Conv, x: Array) -> Array:
        # Every partial sum is an integer below 2^24, so a float32 matrix product is exact. A
        # library's convolution need not be: it may take a Winograd or Fourier shortcut.
        patches = self.xp.concatenate(list(self._windows(node, x)), -1)
        rows = self._array(patches.reshape(-1, patches.shape[-1]), self.xp.float32)
        current = (rows @ self.weights[node.name]).reshape(*patches.shape[:-1], -1)
        return self._array(current, self.xp.int32)

    def _windows(self, node: Conv | Pool, x: Array) -> Iterator[Array]:
        """What each place in the kernel sees, for all outputs at once."""
        *batch, h, w, channels = x.shape
        _, rows, columns = self.part.shape(node.name)
        pad, stride = node.padding, node.stride
        shape = (*batch, h + 2 * pad, w + 2 * pad, channels)
        padded = self.xp.zeros(shape, dtype=x.dtype, **self.device)
        padded[..., pad : pad + h, pad : pad + w, :] = x
        for i, j in np.ndindex(node.kernel, node.kernel):
            yield padded[..., i::stride, j::stride, :][..., :rows, :columns, :]

    def _array(self, values: Array, dtype: Any) -> Array:
        return self.xp.asarray(values, dtype=dtype, **self.device)
