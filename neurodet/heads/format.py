"""What the rest of neurodet asks of a head format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from neurodet.errors import NeurodetError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class HeadFormat(ABC):
    """Its fields are stored. Heads come finest first, and `size` is the input's width.

    A format imports PyTorch only inside its losses, because a `.net` file runs without it.
    """

    name: ClassVar[str]
    best_class_only: ClassVar[bool]
    """Whether `detect` gives a box for its best class alone, as the format's authors do."""

    detects: ClassVar[bool] = True

    def check(self, channels: list[int], classes: int) -> None:
        """Refuse heads that do not have this format."""
        if not classes or channels != self.channels(classes):
            raise NeurodetError(
                f"its heads have {', '.join(map(str, channels))} channels, which does not fit "
                f"the {self.name} format with {classes} classes"
            )

    def check_detects(self) -> None:
        if not self.detects:
            raise NeurodetError(
                "this network's outputs are not those of a known detector, so they cannot be read "
                "as boxes; `heads` gives them as they are"
            )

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

    @abstractmethod
    def importance(self, heads: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The harm of a squared error in each value of these heads, and how much they detect.

        The harm is about the Fisher information, so it lies where there are objects.
        """
