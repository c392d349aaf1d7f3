"""What every backend is asked to do, and what it answers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurodet import limits
from neurodet.graph.network import Network
from neurodet.graph.nodes import Graph, Shape
from neurodet.graph.schedule import Schedule

Outputs = dict[str, np.ndarray]
"""One frame's results: each head's integer `W·x` as [h, w, channels], and each probe's spikes."""


@dataclass(frozen=True)
class Job:
    """A network, a schedule and an input size."""

    network: Network
    schedule: Schedule
    height: int
    width: int
    probes: tuple[str, ...] = ()
    """The nodes whose spikes are wanted too."""
    trains: bool = True
    """Whether a probe, which must then be a conv, gives [steps, h, w, channels] or their sum."""

    def __post_init__(self) -> None:
        limits.check("the number of neurons at this input size", self.neurons, limits.NEURONS)
        limits.check("the number of steps", self.schedule.steps, self.network.most_steps)

    @property
    def graph(self) -> Graph:
        return self.network.graph

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return self.graph.shapes(self.height, self.width)

    @property
    def neurons(self) -> int:
        return sum(max(c, 16) * h * w for c, h, w in self.shapes.values())

    @cached_property
    def heads(self) -> tuple[str, ...]:
        return tuple(head.name for head in self.graph.heads)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.heads + self.probes

    @property
    def lags(self) -> dict[str, int]:
        """How many frames late each output is, when the network really steps through time."""
        exact = self.schedule.name == "exact"
        return {name: self.graph.depths[name] * exact for name in self.outputs}


class Backend(ABC):
    """Runs one job on any number of frames."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @abstractmethod
    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        """The outputs for each uint8 [height, width, 3] frame, in order."""

    def close(self) -> None:  # noqa: B027
        """Release what the backend holds outside this process."""


class Aligner:
    """Regroups outputs that leave a pipeline at different depths into whole frames."""

    def __init__(self, lags: Mapping[str, int]) -> None:
        self.lag = max(lags.values())
        self.queues = {name: deque[np.ndarray](maxlen=self.lag - n + 1) for name, n in lags.items()}
        self.seen = 0

    def push(self, outputs: Outputs) -> Outputs | None:
        """Take what came out while one frame went in. Give the frame that is now complete."""
        for name, queue in self.queues.items():
            queue.append(outputs[name])
        self.seen += 1
        return {name: q[0] for name, q in self.queues.items()} if self.seen > self.lag else None

    def flushed(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The frames, and then enough blank ones to push the last of them through."""
        frame = None
        for frame in frames:
            yield frame
        if frame is not None:
            yield from [np.zeros_like(frame)] * self.lag


def trains_of(counts: np.ndarray, steps: int) -> np.ndarray:
    """The `exact` schedule's spikes for these counts: a neuron fires in its first steps."""
    return (counts > np.arange(steps, dtype=np.uint8).reshape(-1, 1, 1, 1)).view(np.uint8)
