"""A graph with integer weights, and the proof that no backend's arithmetic can overflow on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError, cannot
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.graph import Graph
from neurodet.graph.inference import BYTE, Value
from neurodet.graph.nodes import (
    Activation,
    Add,
    Attention,
    AvgPool,
    Counter,
    IntegerNode,
    Linear,
    Pool,
    Spike,
    Staircase,
    Weighted,
)
from neurodet.integer.attention import VALUE_GAIN
from neurodet.integer.schedules import CODES, Binary, Exact, Rate, Schedule

LARGEST_SUM = 2**24 - 1
"""Of a current or a bias. The array backends add in float32, which is exact up to here."""
LARGEST_CEILING = 2**21
"""Of a threshold times the levels. The native division is exact up to here."""
TABLE_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Neurons:
    """The b and θ of each channel."""

    bias: np.ndarray
    threshold: np.ndarray
    table: np.ndarray | None = None
    """A staircase's counts, int8 [channels, 1024]."""


@dataclass(frozen=True, eq=False)
class Readout:
    """The host turns a head's current into `(current + bias)·scale`, in float32."""

    bias: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Building one proves its ranges. Each mapping is by the layer's name."""

    blueprint: Blueprint
    weights: Mapping[str, np.ndarray]
    """int8 [channels, inputs of a group, height, width], or for attention int16"""
    neurons: Mapping[str, Neurons]
    readouts: Mapping[str, Readout]

    def __post_init__(self) -> None:
        graph = self.graph
        for activation in graph.all(Activation):
            raise cannot("an integer network", activation)
        for pool in graph.all(AvgPool):
            if pool.gain is None or graph.all(Staircase):
                raise NeurodetError(f"layer {pool.layer} needs a gain, and no staircase beside it")
            peak = int(graph.values[pool.name].peak.max())
            limits.check(f"the output of layer {pool.layer}", peak, BYTE, least=0)
        for attention in graph.all(Attention):
            limits.check(f"the divisor of layer {attention.layer}", attention.divisor or 0, 2**48)
        for node in graph.weighted:
            self._check_weights(node)
        for node in graph.weighted:
            limits.check_reach("current", node.layer, self.currents[node.layer], LARGEST_SUM)
            if isinstance(neuron := graph[node.layer], Counter):
                self._check_neurons(neuron)
            else:
                readout = self.readouts[node.layer]
                self._check_vectors(node, readout.bias, readout.scale)

    @property
    def graph(self) -> Graph[IntegerNode]:
        return cast(Graph[IntegerNode], self.blueprint.graph)

    @property
    def levels(self) -> int:
        """The largest count, either way."""
        return cast(int, self.blueprint.levels)

    @cached_property
    def dtype(self) -> type[np.int8 | np.uint8]:
        """That of its counts and spikes."""
        return np.int8 if self.graph.all(Staircase) else np.uint8

    @property
    def schedules(self) -> tuple[type[Schedule], ...]:
        """Those that it can run in."""
        return (*CODES, Rate) if self.graph.is_plain else CODES

    @property
    def default_code(self) -> Exact | Binary:
        return (Exact if self.graph.is_plain else Binary).of(self.levels)

    @cached_property
    def currents(self) -> dict[str, int]:
        """The largest magnitude that each layer's current can reach."""

        def reach(node: Weighted) -> int:
            if isinstance(node, Attention):
                return VALUE_GAIN * BYTE
            return int(largest_current(self.weights[node.layer], self.graph.input_of(node)).max())

        return {node.layer: reach(node) for node in self.graph.weighted}

    @cached_property
    def most_steps(self) -> int:
        """The longest frame in which no potential passes 31 bits, nor a pool's tally 16.

        Over L steps a neuron gains at most L times its current and bias, and a head its current.
        """
        graph, levels = self.graph, self.levels
        gains = [self.currents[head.layer] for head in graph.heads]
        gains += [
            levels * (self.currents[name] + int(np.abs(neurons.bias).max()))
            for name, neurons in self.neurons.items()
        ]
        pooled = [graph.values[n.source].peak.max() for n in graph.nodes if isinstance(n, Pool)]
        by_potential = (2**31 - 1 - LARGEST_CEILING) // (max(gains) + 1)
        by_tally = (2**16 - 1) // int(max(pooled, default=0) + 1)
        return min(limits.STEPS, max(1, min(by_potential, by_tally)) * levels)

    def dense_weight(self, node: Linear) -> np.ndarray:
        """A node's weights as one group over its sources side by side, with zeros for the rest."""
        weight, groups = self.weights[node.layer], self.graph.groups(node)
        if groups == 1:
            return weight
        blocks = weight.reshape(groups, -1, 1, *weight.shape[1:])
        dense = blocks * np.eye(groups, dtype=np.int8).reshape(groups, 1, groups, 1, 1, 1)
        if isinstance(node, Add):
            dense = dense.swapaxes(2, 3)
        return dense.reshape(len(weight), -1, *node.window.kernel)

    def maps(self, totals: Mapping[str, np.ndarray], share: float) -> list[np.ndarray]:
        """What users get, from each head's integer `W·x`."""
        heads = [self.finish(head.name, totals[head.name], share) for head in self.graph.heads]
        return self.blueprint.stacked(heads, np.concatenate)

    def finish(self, head: str, total: np.ndarray, share: float = 1.0) -> np.ndarray:
        """A head's float32 [channels, h, w] from its integer `W·x`, [h, w, channels]."""
        readout = self.readouts[head]
        values = total.astype(np.float32, order="C")
        if share != 1:
            values *= np.float32(share)
        values += readout.bias
        values *= readout.scale
        return values.transpose(2, 0, 1)

    def _check_weights(self, node: Weighted) -> None:
        weight, dtype = (
            self.weights[node.layer],
            np.int16 if isinstance(node, Attention) else np.int8,
        )
        if weight.dtype != dtype or weight.shape != self.graph.weight_shape(node):
            raise NeurodetError(f"layer {node.layer} has weights of the wrong type or shape")

    def _check_neurons(self, neuron: Counter) -> None:
        name = neuron.layer
        bias, threshold, table = vars(self.neurons[name]).values()
        self._check_vectors(neuron, bias, threshold)
        if bias.dtype.kind != "i" or threshold.dtype.kind != "i" or threshold.min() < 1:
            raise NeurodetError(
                f"layer {name} needs integer biases, and integer thresholds of at least 1"
            )
        if isinstance(neuron, Spike) != (table is None) or not (
            table is None
            or (table.dtype, table.shape) == (np.int8, (len(bias), TABLE_SIZE))
            and neuron.lowest <= table.min() <= table.max() <= neuron.levels
        ):
            raise NeurodetError(f"layer {name} has a table of counts that does not fit its neuron")
        thresholds = neuron.levels if table is None else TABLE_SIZE - 1
        limits.check_reach("threshold", name, int(threshold.max()), LARGEST_CEILING // thresholds)
        limits.check_reach("bias", name, np.abs(bias, dtype=np.int64).max(), LARGEST_SUM)

    def _check_vectors(self, node: IntegerNode, *vectors: np.ndarray) -> None:
        for vector in vectors:
            if (
                vector.shape != self.graph.values[node.name].shape[:1]
                or not np.isfinite(vector).all()
            ):
                raise NeurodetError(f"layer {node.layer} needs one finite value for each channel")


def by_weight(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From a value for each input channel to [groups, weights of a filter]."""
    return np.repeat(values.reshape(-1, weight.shape[1]), weight[0, 0].size, axis=1)


def current_range(weight: np.ndarray, x: Value) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the least and the most `W·x` over all inputs."""
    middles, halves = (
        by_weight(weight, v / 2)[..., None] for v in (x.peak + x.low, x.peak - x.low)
    )
    filters = weight.reshape(len(middles), -1, weight[0].size).astype(np.float64)
    middle, spread = (filters @ middles).ravel(), (np.abs(filters) @ halves).ravel()
    return middle - spread, middle + spread


def largest_current(weight: np.ndarray, x: Value) -> np.ndarray:
    """It bounds every partial sum too, because each input's range includes zero."""
    least, most = current_range(weight, x)
    return np.maximum(-least, most)
