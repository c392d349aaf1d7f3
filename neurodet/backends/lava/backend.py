"""The backends that run in Lava: our own Processes, or stock NetX blocks on the CPU or a chip."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from neurodet.backends.arrays.stepper import ArrayStepper
from neurodet.backends.base import Aligner, Backend, Job, Outputs
from neurodet.backends.circuit import fastest_stepper
from neurodet.backends.lava import compat
from neurodet.backends.lava.client import Worker
from neurodet.backends.lava.specs import SpikingSpec, StockSpec
from neurodet.backends.parts import prefix
from neurodet.detection.options import Lava, Loihi, Netx
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import IMAGE
from neurodet.integer.schedules import Code
from neurodet.targets.netx.file import NetxFile
from neurodet.targets.netx.layers import STATE_BITS, carriers, depths
from neurodet.targets.netx.offload import offloaded
from neurodet.targets.netx.target import LOIHI
from neurodet.threads import thread_count


class LavaBackend(Backend):
    def __init__(self, job: Job, choice: Lava) -> None:
        super().__init__(job)
        compat.require()
        processes = None if choice.per_layer else max(2, thread_count())
        stepper = ArrayStepper if choice.reference else fastest_stepper
        self.worker = Worker(SpikingSpec(job, processes, stepper))

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        aligner = Aligner(self.job.lags)
        return filter(None, map(aligner.push, self.worker.exchange(aligner.flushed(frames))))

    def close(self) -> None:
        self.worker.close()


class StockBackend(Backend):
    """Runs the file's `/layer` part, one step to a frame."""

    def __init__(self, job: Job, choice: Netx | Loihi, file: NetxFile) -> None:
        super().__init__(job)
        size, chip = job.network.blueprint.size, isinstance(choice, Loihi)
        if not isinstance(job.schedule, Code):
            raise NeurodetError(
                f"stock NetX layers compute the counts, so they cannot run `{job.schedule.name}`"
            )
        self.code = job.schedule
        if (job.height, job.width) != (size.height, size.width):
            raise NeurodetError(
                f"the file's stock layers take {size.width}x{size.height} inputs, not "
                f"{job.width}x{job.height}: export it again with --size"
            )
        layers = offloaded(file.form.layers, choice.host_layers)
        if chip and file.target != LOIHI:
            raise NeurodetError(f"{file.path} may overflow a chip: export it with --target loihi")
        compat.require_loihi() if chip else compat.require("lava.lib.dl")
        held, depth = carriers(layers), depths(layers)
        self.taps = {name: held[name] for name in job.outputs}
        self.lags = {name: depth[index] for name, index in self.taps.items()}
        self.spec, self.entry = StockSpec(layers, self.taps, choice), layers[0].node
        self.host = fastest_stepper(prefix(job, self.entry)) if choice.host_layers else None
        self.limit = file.form.step_limit
        self.worker: Worker | None = None
        self.room = 0
        self.totals: Outputs = {}

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        host, lag = self.host, max(self.lags.values())
        inputs = (host.step(0, {IMAGE: frame})[self.entry] if host else frame for frame in frames)
        for first in inputs:
            if self.worker is None or self.room <= lag:
                self.close()
                self.worker, self.room = Worker(self.spec), self.limit
                self.totals = dict.fromkeys(self.job.heads, np.zeros((), np.int32))
            # An adder that only sees `room` steps of input cannot overflow while it drains either.
            aligner, run = Aligner(self.lags), islice(inputs, max(0, self.room - lag - 1))
            steps = map(self._step, self.worker.exchange(aligner.flushed(chain([first], run))))
            yield from filter(None, map(aligner.push, steps))

    def _step(self, outputs: Outputs) -> Outputs:
        job, spare = self.job, 32 - STATE_BITS
        self.room -= 1
        # A head only accumulates, and may wrap, so its answer is its change modulo its width.
        changes = {
            name: (outputs[name] - self.totals[name]) << spare >> spare for name in job.heads
        }
        self.totals = outputs
        if job.trains:
            return changes | {name: self.code.trains(outputs[name]) for name in job.probes}
        return changes | {name: outputs[name] for name in job.probes}

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = None
