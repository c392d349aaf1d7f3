"""The ways to spend time steps on a frame. Each backend has neurons for each, or refuses it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.graph.graph import Graph
from neurodet.graph.inference import Value
from neurodet.graph.nodes import IntegerNode
from neurodet.text import count


@dataclass(frozen=True)
class _Timing(ABC):
    steps: int

    name: ClassVar[str]
    lag: ClassVar[int] = 0
    """The frames for which each neuron holds a frame back."""
    carry: ClassVar[int] = 1
    """What a receiver multiplies its sum by before each step."""
    graded: ClassVar[bool] = False
    """Whether a spike is a number that its synapses must multiply, and not just 1 or -1."""

    @classmethod
    @abstractmethod
    def of(cls, levels: int, steps: int | None = None) -> Self:
        """For a network with these levels."""

    @property
    def share(self) -> float:
        """What a head's sum over a frame is multiplied by."""
        return 1.0

    def latency(self, graph: Graph[IntegerNode]) -> int:
        """The steps from a frame going in to its heads being complete."""
        return self.steps * (1 + self.lag * max(value.depth for value in graph.values.values()))

    def describe(self, graph: Graph[IntegerNode]) -> str:
        steps, latency = count(self.steps, "step"), count(self.latency(graph), "step")
        return f"{self.name}, {steps} a frame, a latency of {latency}"


class Code(_Timing):
    """A way for counts to travel. Every code computes the integer network exactly."""

    @classmethod
    def of(cls, levels: int, steps: int | None = None) -> Self:
        needed = cls.steps_for(levels)
        if steps not in (None, needed):
            raise NeurodetError(
                f"the {cls.name} schedule takes {needed} steps on this network; "
                f"on a plain one, choose the rate schedule to run {steps}"
            )
        return cls(needed)

    @staticmethod
    @abstractmethod
    def steps_for(levels: int) -> int: ...

    def worth(self, step: int) -> int:
        """What a spike in this step adds to a count."""
        return self.carry ** (self.steps - 1 - step)

    @abstractmethod
    def trains(self, counts: np.ndarray) -> np.ndarray:
        """The spikes that carry these counts, with the steps as a new first axis."""

    @staticmethod
    @abstractmethod
    def spikes(counts: np.ndarray) -> np.ndarray:
        """How many spikes carry each count, as uint8."""


class Exact(Code):
    """A layer integrates for L steps, then fires its count while it integrates the next frame."""

    name = "exact"
    lag = 1

    @staticmethod
    def steps_for(levels: int) -> int:
        return levels

    def trains(self, counts: np.ndarray) -> np.ndarray:
        steps = np.arange(self.steps, dtype=counts.dtype)
        return np.less.outer(steps, np.abs(counts)) * np.sign(counts)

    @staticmethod
    def spikes(counts: np.ndarray) -> np.ndarray:
        return np.abs(counts).view(np.uint8)


class Binary(Code):
    """Like `exact`, but with a spike for each set bit of a count's size, the highest first."""

    name = "binary"
    lag = 1
    carry = 2

    @staticmethod
    def steps_for(levels: int) -> int:
        return levels.bit_length()

    def trains(self, counts: np.ndarray) -> np.ndarray:
        sizes, signs = np.abs(counts), np.sign(counts)
        return np.stack([(sizes >> bit & 1) * signs for bit in reversed(range(self.steps))])

    @staticmethod
    def spikes(counts: np.ndarray) -> np.ndarray:
        return np.bitwise_count(counts)  # which counts those of the absolute value


class Graded(Code):
    """A layer sends its count as one graded spike."""

    name = "graded"
    graded = True

    @staticmethod
    def steps_for(levels: int) -> int:
        return 1

    def trains(self, counts: np.ndarray) -> np.ndarray:
        return counts[None]

    @staticmethod
    def spikes(counts: np.ndarray) -> np.ndarray:
        return (counts != 0).view(np.uint8)


@dataclass(frozen=True)
class Rate(_Timing):
    """Every layer integrates and fires at once, which only approximates the counts.

    A spike in every step stands for a count of L, so thresholds are L times as high.
    """

    levels: int
    name = "rate"

    @classmethod
    def of(cls, levels: int, steps: int | None = None) -> Self:
        steps = levels if steps is None else steps
        limits.check("the number of steps", steps, limits.STEPS)
        return cls(steps, levels)

    @property
    def share(self) -> float:
        return self.levels / self.steps

    def gain(self, current: Value) -> int:
        """What a step's current is multiplied by. That of pixels is whole in every step."""
        return self.levels if current.depth else 1


Schedule = Exact | Binary | Graded | Rate
CODES: tuple[type[Exact | Binary | Graded], ...] = (Exact, Binary, Graded)
SCHEDULES: dict[str, type[Schedule]] = {kind.name: kind for kind in CODES} | {Rate.name: Rate}
COUNTS = Graded(1)
"""The quickest way to the counts."""
