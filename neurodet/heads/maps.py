"""The outputs of a network that is not a known detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neurodet.heads.format import HeadFormat

if TYPE_CHECKING:
    from torch import Tensor

HARM = 20
"""That of an error as large as a map's spread. So keeping 0.99 allows 0.4% of its variance."""


@dataclass(frozen=True)
class Maps(HeadFormat):
    """Any maps. Every value counts alike, in units of its map's spread."""

    name = "maps"
    best_class_only = False
    detects = False

    def check(self, channels: list[int], classes: int) -> None:
        """Any will do."""

    def _refuse(self, *_: object) -> Any:
        self.check_detects()

    channels = decode = fitted = first_biases = loss = _refuse  # type: ignore[assignment]

    def distance(self, heads: list[Tensor], targets: list[Tensor]) -> Tensor:
        harms, total = self.importance(targets)
        errors = (
            (ours - theirs).float().square() for ours, theirs in zip(heads, targets, strict=True)
        )
        return sum((harm * error).sum() for harm, error in zip(harms, errors, strict=True)) / total

    def importance(self, heads: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        spreads = (head.float().var((0, 2, 3), correction=0).mean() + 1e-12 for head in heads)
        harms = [
            (1 / (spread * head[0].numel())).expand_as(head)
            for spread, head in zip(spreads, heads, strict=True)
        ]
        return harms, harms[0].new_tensor(len(heads) * len(heads[0]) / HARM)
