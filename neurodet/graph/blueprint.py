"""Everything about a detector except its weights."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal

from neurodet.errors import NeurodetError
from neurodet.graph.graph import Graph
from neurodet.graph.inference import Shape
from neurodet.graph.nodes import Activation, Conv, Counter, Node, Spike
from neurodet.graph.size import Size, SizeLike
from neurodet.heads.format import HeadFormat

Resize = Literal["stretch", "letterbox"]
Pixels = Literal["rgb", "bgr", "rgb255", "bgr255"]
"""What another tool's model takes: the order of the colours, from 0 to 1 or to 255."""
FloatActivation = Literal["leaky", "relu", "silu"]


@dataclass(frozen=True)
class Blueprint:
    graph: Graph
    classes: tuple[str, ...]
    head_format: HeadFormat
    resize: Resize
    stacks: tuple[int, ...] = ()
    """How many heads in a row make up each of the maps that users get. By default, one each."""

    def __post_init__(self) -> None:
        Size.of(self.size)
        if self.stacks and (min(self.stacks) < 1 or sum(self.stacks) != len(self.graph.heads)):
            raise NeurodetError("its maps are not made of its heads")
        for heads in self.maps:
            if len({self.graph.values[head.name].grid for head in heads}) > 1:
                raise NeurodetError(f"head {heads[0].name} is stacked with one of another size")
        self.head_format.check(
            [sum(h.channels for h in heads) for heads in self.maps], len(self.classes)
        )

    @property
    def size(self) -> Size:
        _, height, width = self.graph.input
        return Size(width, height)

    @property
    def channels(self) -> int:
        """Those of the input."""
        return self.graph.input[0]

    @cached_property
    def levels(self) -> int | None:
        """L, the largest count of any neuron either way, or None for a detector with floats."""
        if self.graph.all(Activation):
            return None
        return max(max(n.levels, -n.lowest) for n in self.graph.nodes if isinstance(n, Counter))

    @cached_property
    def maps(self) -> list[list[Conv]]:
        heads = iter(self.graph.heads)
        return [list(islice(heads, n)) for n in self.stacks or [1] * len(self.graph.heads)]

    def stacked[T](self, heads: Sequence[T], join: Callable[[list[T]], T]) -> list[T]:
        """The maps, from a value for each head."""
        values = iter(heads)
        stacks = [list(islice(values, len(each))) for each in self.maps]
        return [join(stack) if len(stack) > 1 else stack[0] for stack in stacks]

    def map_shapes(self, height: int, width: int) -> list[Shape]:
        values = self.graph.at(height, width).values
        return [
            (sum(h.channels for h in heads), *values[heads[0].name].grid) for heads in self.maps
        ]

    def at(self, size: SizeLike) -> Blueprint:
        width, height = Size.of(size)
        return replace(self, graph=self.graph.at(height, width))

    def replacing(self, nodes: Iterable[Node]) -> Blueprint:
        return replace(self, graph=self.graph.replacing(nodes))

    def spiking(self, levels: int) -> Blueprint:
        """With QCFS neurons in place of its activations."""
        return self.replacing(Spike(a.name, a.sources, levels) for a in self.graph.all(Activation))
