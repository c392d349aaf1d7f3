"""What every backend is asked to do, and what it answers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurodet import limits
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import IMAGE, IntegerNode
from neurodet.integer.network import Network
from neurodet.integer.schedules import Schedule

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
    """Whether a probe, which must then be a neuron, gives [steps, h, w, channels] or its count."""

    @cached_property
    def graph(self) -> Graph[IntegerNode]:
        return self.network.graph.at(self.height, self.width)

    @property
    def neurons(self) -> int:
        """As memory holds them: in whole blocks of 16 channels."""
        values = (value for value in self.graph.values.values() if not value.is_current)
        return sum(max(value.channels, 16) * value.grid[0] * value.grid[1] for value in values)

    @cached_property
    def heads(self) -> tuple[str, ...]:
        return tuple(head.name for head in self.graph.heads)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.heads + self.probes

    @property
    def lags(self) -> dict[str, int]:
        """How many frames late each output is, when the network really steps through time."""
        return {name: self.schedule.lag * self.graph.values[name].depth for name in self.outputs}

    def dtype(self, name: str) -> type[np.integer]:
        """That of what a node sends."""
        return np.uint8 if name == IMAGE else np.int32 if name in self.heads else self.network.dtype

    def check(self) -> None:
        limits.check("the number of neurons at this input size", self.neurons, limits.NEURONS)
        limits.check("the number of steps", self.schedule.steps, self.network.most_steps)


class Backend(ABC):
    """Runs one job on any number of frames."""

    def __init__(self, job: Job) -> None:
        job.check()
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
