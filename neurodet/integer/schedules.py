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
    binary: ClassVar[bool] = True
    """Whether a spike is one bit, and not a number that its synapses must multiply."""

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
                f"choose the rate schedule to run {steps}"
            )
        return cls(needed)

    @staticmethod
    @abstractmethod
    def steps_for(levels: int) -> int: ...

    @abstractmethod
    def trains(self, counts: np.ndarray) -> np.ndarray:
        """The spikes that carry these counts, with the steps as a new first axis."""


class Exact(Code):
    """A layer integrates for L steps, then fires its count while it integrates the next frame."""

    name = "exact"
    lag = 1

    @staticmethod
    def steps_for(levels: int) -> int:
        return levels

    def trains(self, counts: np.ndarray) -> np.ndarray:
        steps = np.arange(self.steps, dtype=counts.dtype)
        return np.less.outer(steps, counts).view(np.uint8)


class Graded(Code):
    """A layer sends its count as one graded spike."""

    name = "graded"
    binary = False

    @staticmethod
    def steps_for(levels: int) -> int:
        return 1

    def trains(self, counts: np.ndarray) -> np.ndarray:
        return counts[None]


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


Schedule = Exact | Graded | Rate
SCHEDULES: dict[str, type[Schedule]] = {Exact.name: Exact, Graded.name: Graded, Rate.name: Rate}
COUNTS = Graded(1)
"""The quickest way to the counts."""
