"""What the backends share that need not step through `exact`, because they compute its counts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from neurodet.backends.base import Backend, Job, Outputs, trains_of
from neurodet.backends.parts import whole
from neurodet.graph.schedule import Schedule


class DirectBackend(Backend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.shortcut = job.schedule.name == "exact"
        self.part = whole(replace(job, schedule=Schedule("graded", 1)) if self.shortcut else job)

    @abstractmethod
    def compute(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        """The outputs of `self.part` for each frame."""

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        job = self.job
        for outputs in self.compute(frames):
            if self.shortcut and job.trains:
                outputs |= {n: trains_of(outputs[n][0], job.schedule.steps) for n in job.probes}
            yield outputs
