"""What the rest of neurodet asks of a head format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class HeadFormat(ABC):
    """Heads come finest grid first, and `size` is the input's side.

    A format imports PyTorch only inside its losses, because a `.net` file runs without it.
    """

    name: ClassVar[str]
    best_class_only: ClassVar[bool]
    """Whether `detect` gives a box for its best class alone, as the format's authors do."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its fields in a stored blueprint."""

    @abstractmethod
    def channels(self, classes: int) -> list[int]:
        """Those of each head."""

    @abstractmethod
    def decode(self, heads: Sequence[np.ndarray], size: int, floor: float = 0.0) -> np.ndarray:
        """One image's candidates, of which those that cannot score `floor` may be left out.

        Each row is centre x, centre y, width, height, objectness and the class probabilities.
        """

    @abstractmethod
    def fitted(self, sizes: np.ndarray) -> Self:
        """The format for objects of these widths and heights, [n, 2]."""

    @abstractmethod
    def first_biases(self, cells: Sequence[int], classes: int) -> list[np.ndarray]:
        """The biases with which new heads, of so many grid cells each, expect few objects."""

    @abstractmethod
    def loss(self, heads: list[Tensor], objects: Tensor, size: int) -> dict[str, Tensor]:
        """Named losses. `objects` has rows of image, category, x1, y1, x2, y2."""

    @abstractmethod
    def distance(self, heads: list[Tensor], targets: list[Tensor]) -> Tensor:
        """How far heads are from a teacher's, where it sees objects."""
