"""Writing a graph layer by layer."""

from dataclasses import dataclass, field

from neurodet import limits
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import POOLS, Activation, Concat, Conv, Node, Pooling, Upsample
from neurodet.graph.window import Window


@dataclass
class Builder:
    """Appends layers named by kind and position, such as `conv12`, and returns each name."""

    width: float = 1.0
    nodes: list[Node] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)

    def conv(
        self, source: str, channels: int, kernel: int | Window = 1, stride: int = 1, groups: int = 1
    ) -> str:
        """A convolution with a leaky activation."""
        if self.width != 1:
            channels = 8 * max(1, round(channels * self.width / 8))
        window = kernel if isinstance(kernel, Window) else Window.square(kernel, stride)
        return self._add(*activated(self._name("conv"), source, channels, window, groups))

    def head(self, source: str, channels: int, kernel: int = 1) -> str:
        return self._add(Conv(self._name("head"), (source,), channels, Window.square(kernel)))

    def pool(self, source: str, kind: Pooling, kernel: int | Window = 2) -> str:
        window = kernel if isinstance(kernel, Window) else pool_window(kernel)
        return self._add(POOLS[kind](self._name("pool"), (source,), window))

    def upsample(self, source: str) -> str:
        return self._add(Upsample(self._name("upsample"), (source,)))

    def concat(self, *sources: str) -> str:
        return self._add(Concat(self._name("concat"), sources))

    def graph(self, size: int) -> Graph:
        limits.check_side(size)
        return Graph(tuple(self.nodes), (3, size, size))

    def _name(self, kind: str) -> str:
        return f"{kind}{len(self.layers)}"

    def _add(self, *nodes: Node) -> str:
        self.nodes += nodes
        self.layers.append(nodes[-1].name)
        return nodes[-1].name


def activated(
    name: str, source: str, channels: int, window: Window, groups: int = 1
) -> tuple[Conv, Activation]:
    conv = Conv(f"{name}.current", (source,), channels, window, groups)
    return conv, Activation(name, (conv.name,))


def pool_window(size: int) -> Window:
    """A 2x2 pool halves the grid. An odd one slides by one, and keeps it."""
    return Window.square(size, stride=2 if size == 2 else 1)
