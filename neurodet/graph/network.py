"""The integer network: the single truth that every backend computes.

A layer computes `a = W·x + b` and `count = clip((a + θ//2) // θ, 0, L)`, where `x` is pixels or
counts. A max-pool takes the largest count, and an average pool is `(gain·Σcounts) >> 6`. A head
is `W·x`, to which the host adds a bias before it scales.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import Conv, Graph, Node, Pool
from neurodet.graph.targets import TARGETS, Target

POOL_SHIFT = 6
PLAIN_SUM = 1 << POOL_SHIFT


@dataclass(frozen=True, eq=False)
class Neurons:
    weight: np.ndarray
    """int8 [channels, inputs, kernel, kernel]"""
    bias: np.ndarray
    threshold: np.ndarray


@dataclass(frozen=True, eq=False)
class Readout:
    weight: np.ndarray
    bias: np.ndarray
    """float32, in units of `W·x`"""
    scale: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Building one proves that no input can overflow its target."""

    blueprint: Blueprint
    levels: int
    neurons: Mapping[str, Neurons]
    readouts: Mapping[str, Readout]
    gains: Mapping[str, int]
    """For each average pool."""
    target: str = "cpu"

    def __post_init__(self) -> None:
        limits.check("the number of levels", self.levels, limits.LEVELS)
        for name, gain in self.gains.items():
            limits.check(f"the gain of layer {name}", gain, PLAIN_SUM)
            limits.check(f"the output of layer {name}", int(self.peaks[name].max()), 255, least=0)
        for conv in self.graph.convs:
            self._check(conv, TARGETS[self.target])

    @property
    def graph(self) -> Graph:
        return self.blueprint.graph

    @cached_property
    def peaks(self) -> dict[str, np.ndarray]:
        return peaks(self.graph, self.levels, self.gains)

    @cached_property
    def most_steps(self) -> int:
        """The longest frame in which no potential passes 31 bits, nor a pool's tally 16."""
        pooled = [self.peaks[n.sources[0]].max() for n in self.graph.nodes if isinstance(n, Pool)]
        readout = max(self.ranges(head)["readout"] for head in self.graph.heads)
        frames = min((2**31 - 1) // (readout + 1), (2**16 - 1) // (max(pooled, default=0) + 1))
        return min(limits.STEPS, int(frames) * self.levels)

    def weight(self, conv: Conv) -> np.ndarray:
        return (self.readouts if conv.is_head else self.neurons)[conv.name].weight

    def ranges(self, conv: Conv) -> dict[str, int]:
        """The largest magnitudes that a layer can reach, named like a `Target`'s limits."""
        weight = self.weight(conv)
        current = int(largest_current(weight, self.peaks[conv.sources[0]]).max())
        if conv.is_head:
            return {"readout": current}
        layer = self.neurons[conv.name]
        bias = np.abs(comparator_biases(layer.bias, layer.threshold, self.levels)).max()
        return {"current": current, "bias": int(bias)}

    def finish(self, name: str, total: np.ndarray, share: float = 1.0) -> np.ndarray:
        """A head's float32 [channels, h, w] from its integer `W·x`, [h, w, channels]."""
        readout = self.readouts[name]
        values = total.astype(np.float32, order="C")
        if share != 1:
            values *= np.float32(share)
        values += readout.bias
        values *= readout.scale
        return values.transpose(2, 0, 1)

    def _check(self, conv: Conv, target: Target) -> None:
        layer = (self.readouts if conv.is_head else self.neurons)[conv.name]
        if layer.weight.dtype != np.int8 or layer.weight.shape != self.graph.weight_shape(conv):
            raise NeurodetError(f"layer {conv.name} has weights of the wrong type or shape")
        last = layer.scale if isinstance(layer, Readout) else layer.threshold
        for vector in (layer.bias, last):
            if vector.shape != (conv.channels,) or not np.isfinite(vector).all():
                raise NeurodetError(f"layer {conv.name} needs one finite value for each channel")
        if isinstance(layer, Neurons):
            if layer.bias.dtype.kind != "i" or last.dtype.kind != "i" or last.min() < 1:
                raise NeurodetError(
                    f"layer {conv.name} needs integer biases, and integer thresholds of at least 1"
                )
            limits.check(f"the threshold of layer {conv.name}", int(last.max()), target.bias)
        for kind, reach in self.ranges(conv).items():
            if reach > getattr(target, kind):
                raise NeurodetError(
                    f"the {kind} of layer {conv.name} can reach {reach:,}, and the limit for "
                    f"{self.target} is {getattr(target, kind):,}"
                )


def peaks(graph: Graph, levels: int, gains: Mapping[str, int]) -> dict[str, np.ndarray]:
    """The largest value of each node's output, per channel."""

    def peak(node: Node, sources: list[np.ndarray]) -> np.ndarray:
        if isinstance(node, Conv):
            return np.full(node.channels, levels)
        if isinstance(node, Pool) and node.kind == "avg":
            return (gains[node.name] * node.kernel**2 * sources[0]) >> POOL_SHIFT
        return np.concatenate(sources)

    return graph.trace(np.full(3, 255), peak)


def largest_current(weight: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """For each channel, the largest |W·x| over all inputs from 0 to `peak`."""
    rows = weight.reshape(len(weight), -1).astype(np.float64)
    peak = np.repeat(peak, rows.shape[1] // len(peak))
    return (np.abs(rows) @ peak + np.abs(rows @ peak)) / 2


def comparator_biases(bias: np.ndarray, threshold: np.ndarray, levels: int) -> np.ndarray:
    """[channels, L]: the count is at least k where `W·x` plus column k-1 is above zero."""
    threshold = threshold.astype(np.int64)[:, None]
    return bias[:, None] + threshold // 2 - np.arange(1, levels + 1) * threshold + 1
