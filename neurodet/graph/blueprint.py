"""Everything about a detector except its weights. It travels in checkpoints and exports."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import Graph

Anchors = tuple[tuple[tuple[float, float], ...], ...]
Decoding = Literal["region", "yolov7"]
Resize = Literal["stretch", "letterbox"]
FloatActivation = Literal["leaky", "relu", "silu"]


@dataclass(frozen=True)
class Blueprint:
    graph: Graph
    classes: tuple[str, ...]
    anchors: Anchors
    """For each head, the (width, height) of its anchors in input pixels."""
    size: int
    """The side of the square input."""
    decoding: Decoding
    resize: Resize

    def __post_init__(self) -> None:
        limits.check_side(self.size)
        if not self.classes or len(self.anchors) != len(self.graph.heads):
            raise NeurodetError("a detector needs classes, and one set of anchors for each head")
        for head, anchors in zip(self.graph.heads, self.anchors, strict=True):
            if not all(0 < side < math.inf for anchor in anchors for side in anchor):
                raise NeurodetError(f"head {head.name} has an anchor that is not positive")
            if head.channels != len(anchors) * (5 + len(self.classes)):
                raise NeurodetError(
                    f"head {head.name} has {head.channels} channels, which does not fit "
                    f"{len(anchors)} anchors and {len(self.classes)} classes"
                )
        self.graph.shapes(self.size, self.size)

    def to_json(self) -> str:
        return _ADAPTER.dump_json(self).decode()

    @staticmethod
    def from_json(text: str | bytes) -> Blueprint:
        return _ADAPTER.validate_json(text)


_ADAPTER = TypeAdapter(Blueprint)
