"""A data set in memory, whatever format it came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from neurodet.errors import NeurodetError

Box = tuple[float, float, float, float]

SPLIT_NAMES = {"val": ("val", "valid", "validation"), "valid": ("valid", "val", "validation")}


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

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def labelled(self) -> bool:
        return any(sample.labels for sample in self.samples)

    def unknown_classes(self, classes: Sequence[str]) -> list[str]:
        """The names that label some object here but are not among `classes`."""
        used = {label.category for sample in self.samples for label in sample.labels}
        return [self.classes[i] for i in sorted(used) if self.classes[i] not in classes]

    def renumbered(self, classes: Sequence[str]) -> "Dataset":
        """The same data with categories as positions in `classes`, matched by name."""
        if tuple(classes) == self.classes:
            return self
        if unknown := self.unknown_classes(classes):
            raise NeurodetError(
                f"the data has classes that the model lacks: {_some(unknown)}; "
                f"the model has {_some(classes)}"
            )
        index = {i: classes.index(name) for i, name in enumerate(self.classes) if name in classes}
        samples = (
            Sample(s.image, tuple(replace(o, category=index[o.category]) for o in s.labels))
            for s in self.samples
        )
        return Dataset(tuple(classes), tuple(samples))

    def subset(self, count: int) -> "Dataset":
        """At most `count` samples, spread evenly."""
        picks = np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).round())
        return replace(self, samples=tuple(self.samples[int(i)] for i in picks))


def spellings(split: str) -> tuple[str, ...]:
    """The names under which data sets keep a split."""
    return SPLIT_NAMES.get(split, (split,))


def clipped(x1: float, y1: float, x2: float, y2: float) -> Box:
    """A box cut to the image. One that is inside out or not a number is refused."""
    if not (x1 <= x2 and y1 <= y2 and math.isfinite(x2 - x1 + y2 - y1)):
        raise NeurodetError("a box has a negative or undefined size")
    return min(max(x1, 0), 1), min(max(y1, 0), 1), min(max(x2, 0), 1), min(max(y2, 0), 1)


def _some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")
