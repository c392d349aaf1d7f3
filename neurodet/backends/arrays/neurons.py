"""A layer's neurons in each schedule, on NumPy's or PyTorch's arrays.

A step takes the current that arrives in it. Pixels come only once, so later steps then get None.
"""

from dataclasses import dataclass
from typing import Any

from neurodet.errors import unhandled
from neurodet.graph.inference import Value
from neurodet.integer.network import TABLE_SIZE
from neurodet.integer.schedules import Binary, Exact, Graded, Rate, Schedule

Array = Any


@dataclass
class Counts:
    """From a whole frame's current to its count, which is all that `graded` needs."""

    bias: Array
    threshold: Array
    levels: int
    table: Array | None
    """A staircase's counts, channel after channel."""
    rows: Array
    """Where each channel's part of the table starts."""

    def step(self, step: int, current: Array) -> Array:
        passed = (current + self.bias + self.threshold // 2) // self.threshold
        if self.table is None:
            return passed.clip(0, self.levels)
        return self.table[self.rows + passed.clip(0, TABLE_SIZE - 1)]


@dataclass
class CodedNeurons:
    """One potential takes this frame, while what is left of the last frame's count is fired."""

    counts: Counts
    code: Exact | Binary
    potential: Array = None
    left: Array = None

    def step(self, step: int, current: Array) -> Array:
        if step == 0:
            finished = 0 * current if self.potential is None else self.potential
            self.left, self.potential = self.counts.step(0, finished), current
        elif current is not None:
            self.potential = self.code.carry * self.potential + current
        worth = self.code.worth(step)
        spikes = 1 * (self.left >= worth) - 1 * (self.left <= -worth)
        self.left = self.left - worth * spikes
        return spikes


@dataclass
class RateNeurons:
    bias: Array
    threshold: Array
    gain: int
    drive: Array = None
    potential: Array = None

    def step(self, step: int, current: Array | None) -> Array:
        if current is not None:
            self.drive = self.gain * current + self.bias
        potential = (self.potential if step else self.threshold // 2) + self.drive
        spikes = potential >= self.threshold
        self.potential = potential - spikes * self.threshold
        return spikes


def neurons_for(
    schedule: Schedule, current: Value, counts: Counts
) -> Counts | CodedNeurons | RateNeurons:
    match schedule:
        case Graded():
            return counts
        case Exact() | Binary():
            return CodedNeurons(counts, schedule)
        case Rate():
            return RateNeurons(
                counts.bias, counts.levels * counts.threshold, schedule.gain(current)
            )
        case _:
            unhandled(schedule, "the array code")
