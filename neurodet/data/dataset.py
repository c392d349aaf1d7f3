"""A data set in memory, whatever format it came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from neurodet.data.classes import matched, numbered
from neurodet.errors import NeurodetError
from neurodet.progress import note
from neurodet.text import some

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Label:
    """One object. Coordinates are shares of the upright image's width and height."""

    category: int
    box: Box
    """(x1, y1, x2, y2)"""
    polygon: tuple[tuple[float, float], ...] = ()
    difficult: bool = False
    crowd: bool = False

    @property
    def ignored(self) -> bool:
        return self.difficult or self.crowd


@dataclass(frozen=True)
class Sample:
    image: Path
    labels: tuple[Label, ...] = ()


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    notes: tuple[str, ...] = field(default=(), repr=False)
    """Where what was read differs from what was there."""
    split: str | None = field(default=None, repr=False)
    """Which split this is, or None for all of some data that has no splits."""

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def labelled(self) -> bool:
        return any(sample.labels for sample in self.samples)

    @property
    def images(self) -> list[Path]:
        return [sample.image for sample in self.samples]

    def unknown_classes(self, classes: Sequence[str]) -> list[str]:
        """The names that label some object here but are not among `classes`."""
        used = {label.category for sample in self.samples for label in sample.labels}
        return [self.classes[i] for i in sorted(used - matched(self.classes, classes).keys())]

    def renumbered(self, classes: Sequence[str]) -> Dataset:
        """The same data with categories as positions in `classes`.

        They are matched by name, or by number if either side has no names and both have as many.
        """
        classes = tuple(classes)
        if classes == self.classes:
            return self
        if unknown := self.unknown_classes(classes):
            nameless = numbered(len(classes)) in (classes, self.classes)
            if nameless and len(classes) == len(self.classes):
                note("The model or the data has no class names, so classes are matched by number")
                return replace(self, classes=classes)
            raise NeurodetError(
                f"the data has classes that the model lacks: {some([*map(repr, unknown)], 8)}; "
                f"the model has {some([*map(repr, classes)], 8)}"
            )
        index = matched(self.classes, classes)
        samples = (
            Sample(s.image, tuple(replace(o, category=index[o.category]) for o in s.labels))
            for s in self.samples
        )
        return replace(self, classes=classes, samples=tuple(samples))

    def subset(self, count: int) -> Dataset:
        """At most `count` samples, spread evenly."""
        picks = np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).round())
        return replace(self, samples=tuple(self.samples[int(i)] for i in picks))


def clipped(x1: float, y1: float, x2: float, y2: float) -> Box:
    """A box cut to the image. One that is inside out or not a number is refused."""
    if not (x1 <= x2 and y1 <= y2 and math.isfinite(x2 - x1 + y2 - y1)):
        raise NeurodetError("a box has a negative or undefined size")
    return min(max(x1, 0), 1), min(max(y1, 0), 1), min(max(x2, 0), 1), min(max(y2, 0), 1)
