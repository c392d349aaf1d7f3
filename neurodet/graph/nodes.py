"""The topology that the float and the integer network share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from neurodet import limits
from neurodet.errors import NeurodetError

IMAGE = "image"
"""The name under which nodes read the RGB input."""

Shape = tuple[int, int, int]
Pooling = Literal["max", "avg"]


@dataclass(frozen=True)
class Conv:
    """A zero-padded square convolution, followed by the activation unless it is a head."""

    name: str
    sources: tuple[str]
    channels: int
    kernel: int = 1
    stride: int = 1
    op: Literal["conv", "head"] = "conv"

    @property
    def is_head(self) -> bool:
        return self.op == "head"

    @property
    def padding(self) -> int:
        return self.kernel // 2


@dataclass(frozen=True)
class Pool:
    """A 2x2 window halves the grid. An odd window slides by one over a zero-padded grid."""

    name: str
    sources: tuple[str]
    kind: Pooling
    kernel: int = 2
    op: Literal["pool"] = "pool"

    @property
    def stride(self) -> int:
        return 2 if self.kernel == 2 else 1

    @property
    def padding(self) -> int:
        return (self.kernel - 1) // 2


@dataclass(frozen=True)
class Upsample:
    """Doubles the grid by repeating each value."""

    name: str
    sources: tuple[str]
    op: Literal["upsample"] = "upsample"


@dataclass(frozen=True)
class Concat:
    """Stacks its sources' channels, in order."""

    name: str
    sources: tuple[str, ...]
    op: Literal["concat"] = "concat"


Node = Conv | Pool | Upsample | Concat


@dataclass(frozen=True)
class Graph:
    """Nodes in an order in which each follows its sources. Heads come finest grid first."""

    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        limits.check("the number of layers", len(self.nodes), limits.NODES)
        readable = {IMAGE}
        for node in self.nodes:
            _check(node, readable)
            if node.op != "head":
                readable.add(node.name)
        if len(self.by_name) < len(self.nodes) or IMAGE in self.by_name:
            raise NeurodetError("two layers share a name")
        if unused := [n.name for n in self.nodes if n.op != "head" and not self.readers[n.name]]:
            raise NeurodetError(f"layer {unused[0]} leads to no head")
        limits.check("the number of weights", self.weights, limits.WEIGHTS)

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def convs(self) -> list[Conv]:
        """Every node with weights, heads included."""
        return [node for node in self.nodes if isinstance(node, Conv)]

    @cached_property
    def heads(self) -> list[Conv]:
        return [conv for conv in self.convs if conv.is_head]

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        names = (IMAGE, *self.by_name)
        return {name: [node for node in self.nodes if name in node.sources] for name in names}

    @cached_property
    def channels(self) -> dict[str, int]:
        return self.trace(3, lambda node, c: node.channels if isinstance(node, Conv) else sum(c))

    @cached_property
    def depths(self) -> dict[str, int]:
        """How many spiking layers lie on the longest path to each node's output."""
        return self.trace(0, lambda node, depths: max(depths) + (node.op == "conv"))

    @property
    def is_chain(self) -> bool:
        plain = all(isinstance(node, Conv | Pool) for node in self.nodes)
        return plain and all(len(readers) < 2 for readers in self.readers.values())

    @property
    def weights(self) -> int:
        return sum(conv.channels * self.fan_in(conv) for conv in self.convs)

    def fan_in(self, conv: Conv) -> int:
        return self.channels[conv.sources[0]] * conv.kernel**2

    def weight_shape(self, conv: Conv) -> tuple[int, int, int, int]:
        return conv.channels, self.channels[conv.sources[0]], conv.kernel, conv.kernel

    def max_pooled(self, name: str) -> bool:
        """Whether this node is a conv that only a 2x2 max-pool reads."""
        match self.by_name.get(name), self.readers[name]:
            case Conv(), [Pool(kind="max", kernel=2)]:
                return True
        return False

    def parts(self, name: str) -> list[str]:
        """The nodes whose channels make up `name`, with concats opened."""
        node = self.by_name.get(name)
        if isinstance(node, Concat):
            return [part for source in node.sources for part in self.parts(source)]
        return [name]

    def shapes(self, height: int, width: int) -> dict[str, Shape]:
        """Each node's (channels, height, width) for an input of this size."""

        def shape(node: Node, sources: list[Shape]) -> Shape:
            _, h, w = sources[0]
            if any(source[1:] != (h, w) for source in sources):
                raise NeurodetError(f"layer {node.name} joins grids of different sizes")
            if isinstance(node, Upsample):
                h, w = 2 * h, 2 * w
            elif isinstance(node, Conv | Pool):
                h, w = ((n + 2 * node.padding - node.kernel) // node.stride + 1 for n in (h, w))
            if min(h, w) < 1:
                raise NeurodetError(f"a {height}x{width} input is too small for layer {node.name}")
            return self.channels[node.name], h, w

        return self.trace((3, height, width), shape)

    def macs(self, height: int, width: int) -> dict[str, int]:
        """Each conv's multiply-accumulates in a dense network, padding included."""
        shapes = self.shapes(height, width)
        cells = {name: c * h * w for name, (c, h, w) in shapes.items()}
        return {conv.name: cells[conv.name] * self.fan_in(conv) for conv in self.convs}

    def trace[T](self, image: T, apply: Callable[[Node, list[T]], T]) -> dict[str, T]:
        """Push a value through the graph and return it at every node."""
        values = {IMAGE: image}
        for node in self.nodes:
            values[node.name] = apply(node, [values[source] for source in node.sources])
        return values

    def run[T](self, image: T, apply: Callable[[Node, list[T]], T]) -> list[T]:
        """Like `trace`, but frees each value after its last use and returns the heads."""
        values = {IMAGE: image}
        for node in self.nodes:
            values[node.name] = apply(node, [values[source] for source in node.sources])
            for source in node.sources:
                if self.readers[source][-1] is node:
                    values.pop(source, None)
        return [values[head.name] for head in self.heads]


def _check(node: Node, readable: set[str]) -> None:
    if not (node.name.isidentifier() and node.name.isascii()):
        raise NeurodetError(f"{node.name!r} is not a valid layer name")
    if not node.sources or not readable.issuperset(node.sources):
        raise NeurodetError(f"layer {node.name} must read earlier layers that are not heads")
    if IMAGE in node.sources and node.op != "conv":
        raise NeurodetError(f"layer {node.name}: only a spiking convolution can read the image")
    if isinstance(node, Conv) and not (
        node.kernel in (1, 3, 5, 7) and node.stride in (1, 2) and node.channels > 0
    ):
        raise NeurodetError(
            f"layer {node.name}: a convolution with {node.channels} channels, kernel "
            f"{node.kernel} and stride {node.stride} is not supported"
        )
    if isinstance(node, Pool) and node.kernel not in (2, 3, 5, 7, 9, 11, 13):
        raise NeurodetError(f"layer {node.name}: a pool of size {node.kernel} is not supported")


def channels_last(shape: Shape) -> Shape:
    """(height, width, channels), as the backends lay out a node's output."""
    return shape[1], shape[2], shape[0]
