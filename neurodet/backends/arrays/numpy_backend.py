"""The NumPy backend: slow, plain, and really stepping through time."""

from collections.abc import Iterable, Iterator

import numpy as np

from neurodet.backends.arrays.stepper import ArrayStepper
from neurodet.backends.base import Aligner, Backend, Outputs
from neurodet.backends.circuit import Circuit, gather
from neurodet.backends.parts import whole


class NumpyBackend(Backend):
    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        circuit, aligner = Circuit(whole(self.job), ArrayStepper), Aligner(self.job.lags)
        periods = (gather(self.job, circuit.steps(frame)) for frame in aligner.flushed(frames))
        return filter(None, map(aligner.push, periods))
