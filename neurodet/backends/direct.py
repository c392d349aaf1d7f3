"""What the backends share that need not step through a code, because they compute its counts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from neurodet.backends.base import Backend, Job, Outputs
from neurodet.backends.parts import whole
from neurodet.integer.schedules import COUNTS, Code


class DirectBackend(Backend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.code = job.schedule if isinstance(job.schedule, Code) else None
        self.part = whole(replace(job, schedule=COUNTS, trains=False) if self.code else job)

    @abstractmethod
    def compute(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        """The outputs of `self.part` for each frame."""

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        for outputs in self.compute(frames):
            if self.code and self.job.trains:
                outputs |= {name: self.code.trains(outputs[name]) for name in self.job.probes}
            yield outputs
