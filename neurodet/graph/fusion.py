"""The pass that joins each weighted node with what follows it, for the fast engines and PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from neurodet.errors import unhandled
from neurodet.graph.nodes import (
    Activation,
    Add,
    Attention,
    Conv,
    MaxPool,
    Neuron,
    Route,
    Spike,
    Staircase,
    Weighted,
)
from neurodet.graph.window import HALVING


@dataclass(frozen=True)
class Layer[N: Neuron]:
    """A weighted node with its neuron, or a head, which has none."""

    synapses: Weighted
    neuron: N | None = None
    pool: MaxPool | None = None
    """A 2x2 max-pool, taken of the currents: the largest current gives the largest output."""

    @property
    def name(self) -> str:
        """That of its last node, whose output it gives."""
        return (self.pool or self.neuron or self.synapses).name

    @property
    def sources(self) -> tuple[str, ...]:
        return self.synapses.sources


def fuse[N: Neuron](
    nodes: Sequence[Weighted | N | Route], may_pool: Callable[[Layer[N]], bool]
) -> list[Layer[N] | Route]:
    """`may_pool` tells whether a layer may take in its pool, and never make its own output."""
    reads = [source for node in nodes for source in node.sources]
    steps: dict[str, Layer[N] | Route] = {}
    for node in nodes:
        before = steps.get(node.source)
        match node:
            case Conv() | Add() | Attention():
                steps[node.name] = Layer(node)
            case Activation() | Spike() | Staircase():
                assert isinstance(before, Layer)
                del steps[before.name]
                steps[node.name] = Layer(before.synapses, node)
            case MaxPool() if (
                node.window == HALVING
                and isinstance(before, Layer)
                and isinstance(before.synapses, Conv)
                and before.pool is None
                and before.neuron is not None
                and before.neuron.never_falls
                and reads.count(before.name) == 1
                and may_pool(before)
            ):
                del steps[before.name]
                steps[node.name] = Layer(before.synapses, before.neuron, node)
            case _ if isinstance(node, Route):
                steps[node.name] = node
            case _:
                unhandled(node, "fusion")
    return list(steps.values())
