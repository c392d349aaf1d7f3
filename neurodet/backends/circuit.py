"""A part of a network stepping through time, with the delay lines that line up its branches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from neurodet.backends.arrays import ArrayStepper
from neurodet.backends.base import Job, Outputs
from neurodet.backends.parts import Part
from neurodet.graph.nodes import IMAGE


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
        inner = {source for source, _ in part.delayed.values()} - set(part.inputs)
        self.stepper = stepper(
            replace(
                part,
                inputs=part.inputs + tuple(part.delayed),
                outputs=tuple(sorted(inner.union(part.outputs))),
            )
        )
        self.lines = {
            name: deque([np.zeros(part.port_shape(name), np.uint8)] * steps)
            for name, (_, steps) in part.delayed.items()
        }

    def step(self, step: int, inputs: Mapping[str, np.ndarray]) -> Outputs:
        late = {name: line.popleft() for name, line in self.lines.items()}
        values = {**inputs, **self.stepper.step(step, {**inputs, **late})}
        for name, (source, _) in self.part.delayed.items():
            self.lines[name].append(values[source])
        return {name: values[name] for name in self.part.outputs if name in values}

    def steps(self, frame: np.ndarray) -> Iterator[Outputs]:
        """A whole network's outputs in each step while one frame goes in."""
        for step in range(self.part.job.schedule.steps):
            yield self.step(step, {} if step else {IMAGE: frame})


def gather(job: Job, steps: Iterable[Outputs]) -> Outputs:
    """One frame's outputs from those of its steps."""
    trains: dict[str, list[np.ndarray]] = {name: [] for name in job.probes}
    wide = np.min_scalar_type(255 * job.schedule.steps)
    for outputs in steps:
        for name, train in trains.items():
            if train and not job.trains:
                train[0] += outputs[name]
            else:
                train.append(
                    outputs[name] if job.trains else outputs[name].astype(wide, copy=False)
                )
    probes = {name: np.stack(train) if job.trains else train[0] for name, train in trains.items()}
    return {name: outputs[name] for name in job.heads} | probes
