"""The native backend: all threads on a lone frame, and a frame for each thread on a stream."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from neurodet.backends.base import Job, Outputs
from neurodet.backends.circuit import gather
from neurodet.backends.direct import DirectBackend
from neurodet.backends.native.machine import Machine
from neurodet.backends.native.plan import Plan
from neurodet.threads import parallel_map, thread_count


class NativeBackend(DirectBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.plan = Plan(self.part)
        self.idle: list[Machine] = []

    def compute(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        threads, frames = thread_count(), iter(frames)
        first = list(islice(frames, threads))
        if len(first) < threads:
            return (self._run(frame, threads) for frame in first)
        return parallel_map(self._run, chain(first, frames), threads)

    def _run(self, frame: np.ndarray, threads: int = 1) -> Outputs:
        try:
            machine = self.idle.pop()
        except IndexError:
            machine = Machine(self.plan)
        outputs = gather(self.part.job, machine.steps(frame, threads))
        self.idle.append(machine)
        return outputs
