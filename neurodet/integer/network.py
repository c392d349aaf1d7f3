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
from neurodet.graph.inference import BYTE
from neurodet.graph.nodes import Activation, AvgPool, Conv, IntegerNode, Pool, Spike

LARGEST_SUM = 2**24 - 1
"""Of a current or a bias. The array backends add in float32, which is exact up to here."""
LARGEST_CEILING = 2**21
"""Of a threshold times the levels. The native division is exact up to here."""


@dataclass(frozen=True, eq=False)
class Neurons:
    """The b and θ of a `Spike`, for each channel."""

    bias: np.ndarray
    threshold: np.ndarray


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
    """int8 [channels, inputs of a group, height, width]"""
    neurons: Mapping[str, Neurons]
    readouts: Mapping[str, Readout]

    def __post_init__(self) -> None:
        graph = self.graph
        for activation in graph.all(Activation):
            raise cannot("an integer network", activation)
        if len({spike.levels for spike in graph.all(Spike)}) > 1:
            raise NeurodetError("every layer of an integer network must have the same levels")
        for pool in graph.all(AvgPool):
            if pool.gain is None:
                raise NeurodetError(f"layer {pool.layer} needs a gain")
            peak = int(graph.values[pool.name].peak.max())
            limits.check(f"the output of layer {pool.layer}", peak, BYTE, least=0)
        for conv in graph.convs:
            self._check_weights(conv)
        for spike in graph.all(Spike):
            self._check_neurons(spike)
        for head in graph.heads:
            self._check_vectors(head, self.readouts[head.layer])

    @property
    def graph(self) -> Graph[IntegerNode]:
        return cast(Graph[IntegerNode], self.blueprint.graph)

    @cached_property
    def levels(self) -> int:
        return self.graph.all(Spike)[0].levels

    @cached_property
    def currents(self) -> dict[str, int]:
        """The largest magnitude that each layer's `W·x` can reach."""
        values = self.graph.values
        return {
            conv.layer: int(
                largest_current(self.weights[conv.layer], values[conv.source].peak).max()
            )
            for conv in self.graph.convs
        }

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

    def dense_weight(self, conv: Conv) -> np.ndarray:
        """A conv's weights as those of one group, with zeros between its own groups."""
        weight = self.weights[conv.layer]
        if conv.groups == 1:
            return weight
        blocks = weight.reshape(conv.groups, -1, 1, *weight.shape[1:])
        diagonal = np.eye(conv.groups, dtype=np.int8).reshape(conv.groups, 1, conv.groups, 1, 1, 1)
        return (blocks * diagonal).reshape(conv.channels, -1, *conv.window.kernel)

    def finish(self, head: str, total: np.ndarray, share: float = 1.0) -> np.ndarray:
        """A head's float32 [channels, h, w] from its integer `W·x`, [h, w, channels]."""
        readout = self.readouts[head]
        values = total.astype(np.float32, order="C")
        if share != 1:
            values *= np.float32(share)
        values += readout.bias
        values *= readout.scale
        return values.transpose(2, 0, 1)

    def _check_weights(self, conv: Conv) -> None:
        weight = self.weights[conv.layer]
        if weight.dtype != np.int8 or weight.shape != self.graph.weight_shape(conv):
            raise NeurodetError(f"layer {conv.layer} has weights of the wrong type or shape")

    def _check_neurons(self, spike: Spike) -> None:
        neurons, name = self.neurons[spike.layer], spike.layer
        self._check_vectors(spike, neurons)
        kinds = neurons.bias.dtype.kind + neurons.threshold.dtype.kind
        if kinds != "ii" or neurons.threshold.min() < 1:
            raise NeurodetError(
                f"layer {name} needs integer biases, and integer thresholds of at least 1"
            )
        threshold, bias = int(neurons.threshold.max()), np.abs(neurons.bias, dtype=np.int64).max()
        limits.check_reach("threshold", name, threshold, LARGEST_CEILING // spike.levels)
        limits.check_reach("bias", name, bias, LARGEST_SUM)

    def _check_vectors(self, node: Conv | Spike, vectors: Neurons | Readout) -> None:
        limits.check_reach("current", node.layer, self.currents[node.layer], LARGEST_SUM)
        channels = self.graph.values[node.name].channels
        for vector in vars(vectors).values():
            if vector.shape != (channels,) or not np.isfinite(vector).all():
                raise NeurodetError(f"layer {node.layer} needs one finite value for each channel")


def input_peaks(weight: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """[groups, weights of a filter]: the largest input that each weight meets."""
    return np.repeat(peak.reshape(-1, weight.shape[1]), weight[0, 0].size, axis=1)


def current_range(weight: np.ndarray, peak: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the least and the most `W·x` over all inputs from 0 to `peak`."""
    peaks = input_peaks(weight, peak)[..., None]
    filters = weight.reshape(len(peaks), -1, weight[0].size).astype(np.float64)
    total, spread = (filters @ peaks).ravel(), (np.abs(filters) @ peaks).ravel()
    return (total - spread) / 2, (total + spread) / 2


def largest_current(weight: np.ndarray, peak: np.ndarray) -> np.ndarray:
    least, most = current_range(weight, peak)
    return np.maximum(-least, most)
