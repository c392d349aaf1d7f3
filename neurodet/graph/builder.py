"""Writing a graph layer by layer."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from neurodet.graph.formula import LEAKY, Formula
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import (
    POOLS,
    Activation,
    Add,
    Attention,
    Concat,
    Conv,
    Node,
    Pooling,
    Slice,
    Upsample,
    Weighted,
)
from neurodet.graph.size import Size, SizeLike
from neurodet.graph.window import Window


@dataclass
class Builder:
    """Appends layers named by kind and position, such as `conv12`, and returns each name."""

    width: float = 1.0
    nodes: list[Node] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)

    def conv(
        self,
        source: str,
        channels: int,
        kernel: int | Window = 1,
        stride: int = 1,
        groups: int = 1,
        formula: Formula = LEAKY,
    ) -> str:
        if self.width != 1:
            channels = 8 * max(1, round(channels * self.width / 8))
        window = kernel if isinstance(kernel, Window) else Window.square(kernel, stride)
        return self._activated(
            Conv(self._current("conv"), (source,), channels, window, groups), formula
        )

    def add(self, *sources: str, formula: Formula) -> str:
        return self._activated(Add(self._current("add"), sources), formula)

    def attention(self, *sources: str, heads: int, formula: Formula) -> str:
        return self._activated(Attention(self._current("attention"), sources, heads), formula)

    def head(self, source: str, channels: int, kernel: int | Window = 1, groups: int = 1) -> str:
        window = kernel if isinstance(kernel, Window) else Window.square(kernel)
        return self._append(Conv(self._name("head"), (source,), channels, window, groups))

    def pool(self, source: str, kind: Pooling, kernel: int | Window = 2) -> str:
        window = kernel if isinstance(kernel, Window) else pool_window(kernel)
        return self._append(POOLS[kind](self._name("pool"), (source,), window))

    def upsample(self, source: str) -> str:
        return self._append(Upsample(self._name("upsample"), (source,)))

    def concat(self, *sources: str) -> str:
        return self._append(Concat(self._name("concat"), sources))

    def slice(self, source: str, channels: Iterable[int]) -> str:
        return self._append(Slice(self._name("slice"), (source,), tuple(channels)))

    def graph(self, size: SizeLike, channels: int = 3) -> Graph:
        width, height = Size.of(size)
        return Graph(tuple(self.nodes), (channels, height, width))

    def _name(self, kind: str) -> str:
        return f"{kind}{len(self.layers)}"

    def _current(self, kind: str) -> str:
        return current_of(self._name(kind))

    def _activated(self, node: Weighted, formula: Formula) -> str:
        return self._append(node, Activation(node.layer, (node.name,), formula))

    def _append(self, *nodes: Node) -> str:
        self.nodes += nodes
        self.layers.append(nodes[-1].name)
        return nodes[-1].name


def current_of(layer: str) -> str:
    """The name of the node that feeds a layer's neuron."""
    return f"{layer}.current"


def pool_window(size: int) -> Window:
    """A 2x2 pool halves the grid. An odd one slides by one, and keeps it."""
    return Window.square(size, stride=2 if size == 2 else 1)
