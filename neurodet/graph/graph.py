"""Nodes in an order in which each follows its sources, and the ways to walk them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from neurodet import limits
from neurodet.errors import NeurodetError, unhandled
from neurodet.graph.inference import Shape, Value, infer, input_of, joined, pixels
from neurodet.graph.nodes import (
    IMAGE,
    Add,
    Attention,
    Conv,
    Linear,
    Neuron,
    Node,
    Pool,
    Spike,
    Weighted,
)

NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)?", re.ASCII)


@dataclass(frozen=True)
class Graph[N: Node = Node]:
    """Building one checks it. Heads come finest grid first."""

    nodes: tuple[N, ...]
    input: Shape
    _resized: dict[Shape, Graph[N]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        limits.check("the number of layers", len({node.layer for node in self.nodes}), limits.NODES)
        earlier = {IMAGE}
        for node in self.nodes:
            if not NAME.fullmatch(node.name) or node.name in earlier:
                raise NeurodetError(f"{node.name!r} is not a valid layer name, or is used twice")
            if not node.sources or not earlier.issuperset(node.sources):
                raise NeurodetError(f"layer {node.layer} must read earlier layers")
            earlier.add(node.name)
        limits.check("the number of weights", self.weights, limits.WEIGHTS)
        for node in self.nodes:
            readers = [reader.layer for reader in self.readers[node.name]]
            if not isinstance(node, Conv) and not readers:
                raise NeurodetError(f"layer {node.layer} leads to no head")
            if isinstance(node, Weighted) and readers not in ([], [node.layer]):
                raise NeurodetError(f"layer {node.layer} must have one neuron, of its own name")
        if any(head.source == IMAGE for head in self.heads):
            raise NeurodetError("a head cannot read the image")

    def __getitem__(self, name: str) -> N:
        return self.by_name[name]

    @cached_property
    def by_name(self) -> dict[str, N]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def readers(self) -> dict[str, list[N]]:
        readers: dict[str, list[N]] = {name: [] for name in (IMAGE, *self.by_name)}
        for node in self.nodes:
            for source in dict.fromkeys(node.sources):
                readers[source].append(node)
        return readers

    @cached_property
    def values(self) -> dict[str, Value]:
        """The shape, range and scale of the image and of each node's output."""
        return self.trace(pixels(self.input), infer)

    @cached_property
    def weighted(self) -> list[Weighted]:
        return [node for node in self.nodes if isinstance(node, Weighted)]

    @cached_property
    def heads(self) -> list[Conv]:
        return [conv for conv in self.all(Conv) if not self.readers[conv.name]]

    def all[K](self, kind: type[K]) -> list[K]:
        return [node for node in self.nodes if isinstance(node, kind)]

    @property
    def is_chain(self) -> bool:
        plain = all(isinstance(node, Conv | Neuron | Pool) for node in self.nodes)
        return plain and all(len(readers) < 2 for readers in self.readers.values())

    @cached_property
    def is_plain(self) -> bool:
        """Whether all its neurons are QCFS with the same levels, and it needs no host."""
        neurons = [node for node in self.nodes if isinstance(node, Neuron)]
        levels = {node.levels if isinstance(node, Spike) else None for node in neurons}
        return len(levels) == 1 and None not in levels and not self.all(Attention)

    def input_of(self, node: Weighted) -> Value:
        """What a node's weights read, group by group; for attention, its sources side by side."""
        inputs = [self.values[source] for source in node.sources]
        return input_of(node, inputs) if isinstance(node, Linear) else joined(node, inputs)

    def groups(self, node: Weighted) -> int:
        if isinstance(node, Conv):
            return node.groups
        return self.values[node.name if isinstance(node, Add) else node.source].channels

    def weight_shape(self, node: Weighted) -> tuple[int, int, int, int]:
        inputs = self.values[node.source].channels
        match node:
            case Conv():
                return node.channels, inputs // node.groups, *node.window.kernel
            case Add():
                return inputs, len(node.sources), 1, 1
            case Attention():
                return inputs, 1, 1, 1
            case _:
                unhandled(node, "the graph")

    def fan_in(self, node: Weighted) -> int:
        return math.prod(self.weight_shape(node)[1:])

    @property
    def weights(self) -> int:
        return sum(math.prod(self.weight_shape(node)) for node in self.weighted)

    @cached_property
    def macs(self) -> dict[str, int]:
        """Each layer's multiply-accumulates in a dense network, padding included."""
        macs = {}
        for node in self.weighted:
            output = self.values[node.name]
            macs[node.layer] = output.size * self.fan_in(node)
            if isinstance(node, Attention):  # each place meets every key, and every value
                keys = self.values[node.source]
                macs[node.layer] = math.prod(output.grid) * (keys.size + output.size)
        return macs

    def at(self, height: int, width: int) -> Graph[N]:
        """The same nodes on an input of another size."""
        shape = self.input[0], height, width
        if shape != self.input and shape not in self._resized:
            self._resized[shape] = replace(self, input=shape)
        return self._resized.get(shape, self)

    def replacing(self, nodes: Iterable[Node]) -> Graph:
        """The graph with these nodes in place of those that have their names."""
        new = {node.name: node for node in nodes}
        return Graph(tuple(new.get(node.name, node) for node in self.nodes), self.input)

    def trace[T](self, image: T, apply: Callable[[N, list[T]], T]) -> dict[str, T]:
        """Push a value through the graph and return it at every node."""
        values = {IMAGE: image}
        for node in self.nodes:
            values[node.name] = apply(node, [values[source] for source in node.sources])
        return values


class Step(Protocol):
    """A node, or several that are fused."""

    @property
    def name(self) -> str: ...

    @property
    def sources(self) -> tuple[str, ...]: ...


def run[S: Step, T](steps: Sequence[S], image: T, apply: Callable[[S, list[T]], T]) -> list[T]:
    """Like `Graph.trace`, but frees each value after its last use, which leaves the heads."""
    last_reader = {source: step for step in steps for source in step.sources}
    values = {IMAGE: image}
    for step in steps:
        values[step.name] = apply(step, [values[source] for source in step.sources])
        for source in step.sources:
            if last_reader[source] is step:
                values.pop(source, None)
    return list(values.values())
