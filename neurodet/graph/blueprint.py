"""Everything about a detector except its weights."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import Activation, Node, Spike
from neurodet.heads.format import HeadFormat

Resize = Literal["stretch", "letterbox"]
FloatActivation = Literal["leaky", "relu", "silu"]


@dataclass(frozen=True)
class Blueprint:
    graph: Graph
    classes: tuple[str, ...]
    head_format: HeadFormat
    resize: Resize

    def __post_init__(self) -> None:
        limits.check_side(self.size)
        wanted = self.head_format.channels(len(self.classes))
        if not self.classes or len(wanted) != len(self.graph.heads):
            raise NeurodetError("a detector needs classes, and as many heads as its format has")
        for head, channels in zip(self.graph.heads, wanted, strict=True):
            if head.channels != channels:
                raise NeurodetError(
                    f"head {head.name} has {head.channels} channels, where its anchors and "
                    f"{len(self.classes)} classes need {channels}"
                )

    @property
    def size(self) -> int:
        """The side of the square input."""
        return self.graph.input[1]

    @property
    def levels(self) -> int | None:
        """L, the most that any neuron counts, or None for a float detector."""
        return max((spike.levels for spike in self.graph.all(Spike)), default=None)

    def at(self, size: int) -> Blueprint:
        limits.check_side(size)
        return replace(self, graph=self.graph.at(size, size))

    def replacing(self, nodes: Iterable[Node]) -> Blueprint:
        return replace(self, graph=self.graph.replacing(nodes))

    def spiking(self, levels: int) -> Blueprint:
        """With QCFS neurons in place of its activations."""
        return self.replacing(Spike(a.name, a.sources, levels) for a in self.graph.all(Activation))
