"""What a tensor of the model can be, short of its values. A constant is just its array."""

from dataclasses import dataclass

import numpy as np

from neurodet.graph.formula import LINEAR, Formula
from neurodet.graph.window import Window
from neurodet.importers.assembly import Filters

Shape = tuple[int, ...]


@dataclass(eq=False)
class Signal:
    """The image, or a layer that has been made."""

    name: str
    shape: Shape


@dataclass(eq=False)
class Convolved:
    """A convolution, which becomes a layer once it is known what follows it."""

    source: str
    filters: Filters
    window: Window
    tensor: str
    shape: Shape


@dataclass(eq=False)
class Summed:
    inputs: list[Map]
    shape: Shape


@dataclass(eq=False)
class Attended:
    sources: tuple[str, ...]
    heads: int
    scale: float
    shape: Shape


@dataclass(eq=False)
class View:
    """Rearranged elements of earlier terms, each given by its number among all their elements."""

    index: np.ndarray
    gain: float = 1.0

    @property
    def shape(self) -> Shape:
        return self.index.shape


@dataclass(frozen=True)
class Term:
    """A pointwise function of something that is [1, channels, height, width]."""

    root: Signal | Convolved | Summed | Attended | View
    formula: Formula = LINEAR

    @property
    def shape(self) -> Shape:
        return self.root.shape


@dataclass(eq=False)
class Padded:
    inner: Map
    before: tuple[int, int]
    after: tuple[int, int]
    value: float

    @property
    def shape(self) -> Shape:
        return *self.inner.shape[:2], *np.sum([self.inner.shape[2:], self.before, self.after], 0)


@dataclass(frozen=True)
class Scores:
    """Queries [heads, places, channels] times keys of that shape: the start of attention."""

    queries: View
    keys: View
    shape: Shape
    scale: float
    normalized: bool = False
    transposed: bool = False


@dataclass(eq=False)
class Opaque:
    """What no layer computes. It can only be part of the decoding of a known head."""

    cause: str
    inputs: list[Symbol]


Map = Term | View
Symbol = Map | Padded | Scores | Opaque
