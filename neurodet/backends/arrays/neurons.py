"""A layer's neurons in each schedule, on NumPy's or PyTorch's arrays.

A step takes the current that arrives in it. Pixels come only once, so later steps then get None.
"""

from dataclasses import dataclass
from typing import Any

from neurodet.errors import unhandled
from neurodet.graph.inference import Value
from neurodet.integer.schedules import Exact, Graded, Rate, Schedule

Array = Any


@dataclass
class GradedNeurons:
    bias: Array
    threshold: Array
    levels: int

    def step(self, step: int, current: Array) -> Array:
        return ((current + self.bias + self.threshold // 2) // self.threshold).clip(0, self.levels)


@dataclass
class ExactNeurons:
    """Two potentials: one fires the last frame's count while the other takes this frame."""

    bias: Array
    threshold: Array
    firing: Array = None
    filling: Array = None

    def step(self, step: int, current: Array | None) -> Array:
        if step == 0:
            self.firing = 0 * current if self.filling is None else self.filling  # type: ignore[operator]
            self.filling = self.bias + self.threshold // 2
        if current is not None:
            self.filling = self.filling + current
        spikes = self.firing >= self.threshold
        self.firing = self.firing - spikes * self.threshold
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
    schedule: Schedule, current: Value, bias: Array, threshold: Array, levels: int
) -> GradedNeurons | ExactNeurons | RateNeurons:
    match schedule:
        case Graded():
            return GradedNeurons(bias, threshold, levels)
        case Exact():
            return ExactNeurons(bias, threshold)
        case Rate():
            return RateNeurons(bias, levels * threshold, schedule.gain(current))
        case _:
            unhandled(schedule, "the array code")
