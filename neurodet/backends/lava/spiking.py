"""The network as a graph of Lava Processes whose neurons step through time.

They run under Lava's asynchronous protocol: each takes a step as soon as its inputs for that step
have arrived, so they work as a pipeline with no barrier between steps.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from lava.magma.core.run_configs import Loihi2SimCfg

from neurodet.backends.base import Job
from neurodet.backends.circuit import Circuit, gather
from neurodet.backends.lava.processes.stage import Ports, Stage
from neurodet.backends.lava.specs import SpikingSpec
from neurodet.backends.lava.worker import Pipes
from neurodet.backends.parts import split
from neurodet.graph.nodes import IMAGE


def spiking_graph(spec: SpikingSpec, pipes: Pipes) -> tuple[Stage, Loihi2SimCfg]:
    job, parts = spec.job, split(spec.job, spec.processes)
    # One throwaway step loads the kernels once, before Lava forks.
    blank = np.zeros(job.graph.values[IMAGE].channels_last, np.uint8)
    Circuit(parts[0], spec.stepper).step(0, {IMAGE: blank})

    def feed(_: dict[str, Any], outputs: dict[str, Any]) -> None:
        outputs[IMAGE].send(pipes.frames.recv())

    def collect(inputs: dict[str, Any], _: dict[str, Any]) -> None:
        last = job.schedule.steps - 1
        steps = (job.probes if step < last else job.outputs for step in range(last + 1))
        pipes.results.send(gather(job, ({n: inputs[n].recv() for n in names} for names in steps)))

    stages = [
        Stage("source", {}, _ports(job, [IMAGE]), feed),
        *(_layers(Circuit(part, spec.stepper)) for part in parts),
        Stage("sink", _ports(job, job.outputs), {}, collect),
    ]
    senders = {name: port for stage in stages for name, port in stage.outputs.items()}
    for stage in stages:
        for name, port in stage.inputs.items():
            senders[name].connect(port)
    models = {stage: stage.make_model(lockstep=False) for stage in stages}
    return stages[0], Loihi2SimCfg(exception_proc_model_map=models)


def _layers(circuit: Circuit) -> Stage:
    part, job = circuit.part, circuit.part.job

    def frame(inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        for step in range(job.schedule.steps):
            due = {name: port.recv() for name, port in inputs.items() if name != IMAGE or not step}
            for name, spikes in circuit.step(step, due).items():
                outputs[name].send(spikes)

    return Stage(part.nodes[-1].name, _ports(job, part.inputs), _ports(job, part.outputs), frame)


def _ports(job: Job, names: Iterable[str]) -> Ports:
    return {name: (job.graph.values[name].channels_last, job.dtype(name)) for name in names}
