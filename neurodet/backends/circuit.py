"""A part of a network stepping through time, with the delay lines that line up its branches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from neurodet.backends.arrays.stepper import ArrayStepper
from neurodet.backends.base import Job, Outputs
from neurodet.backends.parts import Part
from neurodet.graph.nodes import IMAGE
from neurodet.integer.schedules import Code


class Stepper(Protocol):
    def step(self, step: int, inputs: Mapping[str, np.ndarray]) -> Outputs:
        """Take step number `step` of a frame. The image comes in the first, heads in the last."""


def fastest_stepper(part: Part) -> Stepper:
    from neurodet.backends.native.isa import ISA

    if ISA is None:
        return ArrayStepper(part)
    from neurodet.backends.native.machine import Machine
    from neurodet.backends.native.plan import Plan

    return Machine(Plan(part), chunk=1)


class Circuit:
    def __init__(self, part: Part, stepper: Callable[[Part], Stepper]) -> None:
        self.part = part
        # The stepper takes what leaves the delay lines, and gives what enters them.
        early = {delay.source for delay in part.delays.values()} - set(part.inputs)
        inputs, outputs = part.inputs + tuple(part.delays), tuple(sorted(early.union(part.outputs)))
        self.stepper = stepper(replace(part, inputs=inputs, outputs=outputs))
        self.lines = {
            name: deque(
                [np.zeros(part.value(name).channels_last, part.job.dtype(name))] * delay.steps
            )
            for name, delay in part.delays.items()
        }

    def step(self, step: int, inputs: Mapping[str, np.ndarray]) -> Outputs:
        late = {name: line.popleft() for name, line in self.lines.items()}
        values = {**inputs, **self.stepper.step(step, {**inputs, **late})}
        for name, delay in self.part.delays.items():
            self.lines[name].append(values[delay.source])
        return {name: values[name] for name in self.part.outputs if name in values}

    def steps(self, frame: np.ndarray) -> Iterator[Outputs]:
        """A whole network's outputs in each step while one frame goes in."""
        for step in range(self.part.job.schedule.steps):
            yield self.step(step, {} if step else {IMAGE: frame})


def gather(job: Job, steps: Iterable[Outputs]) -> Outputs:
    """One frame's outputs from those of its steps."""
    trains: dict[str, list[np.ndarray]] = {name: [] for name in job.probes}
    sums: Outputs = {}
    wide = (
        job.network.dtype
        if isinstance(job.schedule, Code)
        else np.min_scalar_type(255 * job.schedule.steps)
    )
    for outputs in steps:
        for name in job.probes:
            if job.trains:
                trains[name].append(outputs[name])
            elif name in sums:
                sums[name] = job.schedule.carry * sums[name] + outputs[name]
            else:
                sums[name] = outputs[name].astype(wide, copy=False)
    probes = {name: np.stack(train) for name, train in trains.items()} if job.trains else sums
    return {name: outputs[name] for name in job.heads} | probes
