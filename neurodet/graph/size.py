"""The size of a detector's input."""

import re
from numbers import Integral
from typing import NamedTuple

from neurodet import limits
from neurodet.errors import NeurodetError

SizeLike = int | str | tuple[int, int] | list[int]
"""A square's side, "WxH", or (width, height)."""


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def of(cls, size: SizeLike) -> Size:
        """A size that the detectors' grids can tile."""
        if isinstance(size, str) and re.fullmatch(r"\d{1,9}([xX×]\d{1,9})?", size):
            size = [int(side) for side in re.split("[xX×]", size)]
        sides = list(size) if isinstance(size, tuple | list) else [size]
        if len(sides) not in (1, 2) or not all(isinstance(side, Integral) for side in sides):
            raise NeurodetError(
                f"a size is a side such as 640, or WxH such as 640x384, not {size!r}"
            )
        found = cls(int(sides[0]), int(sides[-1]))
        limits.check_side(found.width)
        limits.check_side(found.height)
        return found

    @property
    def pixels(self) -> int:
        return self.width * self.height

    @property
    def plain(self) -> int | tuple[int, int]:
        """As files and JSON give it."""
        return self.width if self.width == self.height else (self.width, self.height)

    def __str__(self) -> str:
        return str(self.width) if self.width == self.height else f"{self.width}x{self.height}"
