"""A whole detector as one Lava Process, for users' own graphs."""

import math
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from neurodet.arguments import public
from neurodet.backends.base import Aligner, Job
from neurodet.backends.circuit import Circuit, fastest_stepper
from neurodet.backends.model import SpikingModel
from neurodet.backends.parts import whole
from neurodet.detection.options import RunOptions
from neurodet.graph.nodes import IMAGE


class SpikingDetector(AbstractProcess):
    """Reads `inp`, pixels [channels, height, width], in the first of every `steps` steps.

    `out` carries all heads as one float32 vector, which `heads` unpacks. A frame's result appears
    in the `latency`-th step, counting its first, and stays until the next frame's does.
    """

    @public
    def __init__(
        self, model: SpikingModel, schedule: str | None = None, steps: int | None = None
    ) -> None:
        size = model.blueprint.size
        timing = RunOptions.of(schedule=schedule, steps=steps).schedule_for(model.network)
        job = Job(model.network, timing, size.height, size.width)
        job.check()
        super().__init__(job=job)
        self.steps, self.latency = job.schedule.steps, job.schedule.latency(job.graph)
        self.head_shapes = model.blueprint.map_shapes(size.height, size.width)
        self.inp = InPort(job.graph.input)
        self.out = OutPort((sum(map(math.prod, self.head_shapes)),))

    def heads(self, vector: np.ndarray) -> list[np.ndarray]:
        """One step of `out` as [channels, h, w] arrays, like those of `model.heads`."""
        ends = np.cumsum([math.prod(shape) for shape in self.head_shapes])
        pieces = np.split(vector.astype(np.float32), ends[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.head_shapes, strict=True)]


@implements(SpikingDetector, LoihiProtocol)
@requires(CPU)
class SpikingDetectorModel(PyLoihiProcessModel):
    inp: Any = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.float32)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.job = job = proc_params["job"]
        self.circuit, self.aligner = Circuit(whole(job), fastest_stepper), Aligner(job.lags)
        self.result = np.zeros(sum(job.graph.values[name].size for name in job.heads), np.float32)

    def run_spk(self) -> None:
        job, pixels = self.job, self.inp.recv()
        step = (self.time_step - 1) % job.schedule.steps
        inputs = {} if step else {IMAGE: pixels.clip(0, 255).astype(np.uint8).transpose(1, 2, 0)}
        if (outputs := self.circuit.step(step, inputs)) and (done := self.aligner.push(outputs)):
            heads = job.network.maps(done, job.schedule.share)
            self.result = np.concatenate([head.ravel() for head in heads])
        self.out.send(self.result)
