"""Integrate-and-fire neurons, pools and heads as Brian2 equations and Synapses.

Frames follow one another, each `period` steps long. Within a step the layers act in order, so a
spike arrives in the step in which it is sent. A spike carries what it is worth, `x`, and `count` is
the sum of `x` since the frame began. So where the engines double a potential in `binary`, here the
spikes halve.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import brian2 as b2
import numpy as np

from neurodet.backends.base import Job
from neurodet.backends.brian.host import attention_current, largest_counts
from neurodet.backends.brian.wiring import Projection, projections
from neurodet.errors import cannot, unhandled
from neurodet.graph.nodes import (
    IMAGE,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    Counter,
    IntegerNode,
    MaxPool,
    Pool,
    Slice,
    Spike,
    Staircase,
    Upsample,
    Weighted,
)
from neurodet.integer.schedules import Binary, Exact, Graded, Rate

DT = 1 * b2.ms
VARIABLES = """
v : 1
x : 1
count : 1
initial : 1 (constant)
drive : 1 (constant)
theta : 1 (constant)
channel : integer (constant)
step = t_in_timesteps % period : integer
worth = carry ** clip(onset + steps - 1 - step, 0, steps) : 1
awake = step >= onset and step < onset + steps : boolean
"""
NEW_STEP = """
v = v * int(step > 0) + initial * int(step == 0) + drive
count *= int(step > 0)
x = 0
"""


def simulate(
    job: Job, wanted: Mapping[str, np.ndarray], given: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Simulate the `wanted` neurons of some layers, and all that they depend on.

    `given` holds what is replayed instead: the pixels as [frames, pixels], and the spikes of any
    layers as [frames, steps, neurons]. The results are spikes like those, or a head's sums.
    """
    graph, needed, wiring = job.graph, dict(wanted), {}
    for node in reversed(graph.nodes):
        if node.layer in needed and node.layer not in given and isinstance(node, Weighted | Pool):
            wiring[node.layer] = projections(job, node, needed[node.layer])
            for p in wiring[node.layer]:
                needed[p.source] = np.union1d(needed.get(p.source, p.pre[:0]), p.pre)

    def onset(node: IntegerNode, earlier: list[int]) -> int:
        """The step of a period in which a node starts to send."""
        waits = isinstance(node, Counter) * job.schedule.lag
        return 0 if node.name in given else max(earlier) + waits * job.schedule.steps

    onsets = graph.trace(0, onset)
    circuit = _Circuit(job, needed, max(onsets[name] for name in wanted) + job.schedule.steps)
    for name in (name for name in (IMAGE, *graph.by_name) if name in needed):
        if name in given:
            circuit.replay(name, given[name][..., needed[name]])
        else:
            circuit.add(graph[name], wiring[name], onsets[name])
    return circuit.run(wanted, onsets, len(next(iter(given.values()))))


class _Circuit:
    def __init__(self, job: Job, neurons: Mapping[str, np.ndarray], period: int) -> None:
        b2.prefs.codegen.target = "numpy"
        b2.prefs.core.stop_on_keyboard_interrupt = False  # it would hand back half a run
        b2.BrianLogger.suppress_hierarchy("brian2.codegen.generators.numpy_generator")
        self.job, self.neurons, self.period = job, neurons, period
        self.clock, self.network = b2.Clock(DT), b2.Network()
        self.groups: dict[str, Any] = {}

    def replay(self, name: str, values: np.ndarray) -> None:
        feed = np.zeros((len(values), self.period, values.shape[-1]))
        if name != IMAGE:
            feed[:, : values.shape[1]] = values * self._worths()
        else:
            lit = self.period if isinstance(self.job.schedule, Rate) else 1
            feed[:, :lit] = values[:, None]
        source = b2.TimedArray(feed.reshape(-1, feed.shape[2]), DT)
        self._group(name, "feed(t, i) != 0", "x = feed(t, i); count += x", feed=source)

    def add(self, node: IntegerNode, wiring: Sequence[Projection], onset: int) -> None:
        match node:
            case Conv():  # a head, since any other is the synapses of its neuron
                self._connect(
                    self._group(node.name, "False", "x = 0"), wiring, "v_post += w * x_pre"
                )
            case Spike() | Staircase():
                self._neurons(node, wiring, onset)
            case AvgPool():
                group = self._pool(node, f"floor({node.gain} * v / 64)")
                self._connect(group, wiring, "v_post += x_pre")
            case MaxPool() if self._is_unary(wiring):
                group = self._pool(node, "(count + int(x > 0))")
                self._connect(group, wiring, "x_post += int(count_pre > count_post)")
            case MaxPool():
                group = self._pool(node, "v")
                self._on_the_host(group, lambda: largest_counts(len(group), wiring, self._counts))
            case Add() | Attention() | Upsample() | Concat() | Slice():
                raise cannot("a Brian2 group", node)  # these are synapses, or synapses pass them
            case _:
                unhandled(node, "Brian2")

    def _is_unary(self, wiring: Sequence[Projection]) -> bool:
        """Whether every spike is worth 1."""
        from_qcfs = all(isinstance(self.job.graph[p.source], Spike) for p in wiring)
        return from_qcfs and self.job.schedule.carry == 1

    def _neurons(self, neuron: Counter, wiring: Sequence[Projection], onset: int) -> None:
        graph, schedule, stored = (
            self.job.graph,
            self.job.schedule,
            self.job.network.neurons[neuron.layer],
        )
        synapses, wanted = graph[neuron.source], self.neurons[neuron.name]
        channel = wanted % graph.values[neuron.name].channels
        bias, theta = stored.bias[channel].astype(float), stored.threshold[channel].astype(float)
        match schedule:
            case Exact() | Binary():
                group, gain = self._coded(neuron, onset), 1
                group.theta, group.initial, group.channel = (
                    theta,
                    np.floor(theta / 2) + bias,
                    channel,
                )
            case Rate():
                group = self._group(neuron.name, "v >= theta", "v -= theta; x = 1; count += 1")
                theta = neuron.levels * theta
                group.theta, group.initial, group.drive = theta, np.floor(theta / 2), bias
                gain = 1 if synapses.source == IMAGE else neuron.levels
            case Graded():
                raise cannot("Brian2", schedule)
            case _:
                unhandled(schedule, "Brian2")
        if isinstance(synapses, Attention):
            current = partial(attention_current, self.job, synapses, wiring, self._counts)
            self._on_the_host(group, lambda: group.initial[:] + current()[wanted], at=onset)
        else:
            self._connect(group, wiring, f"v_post += {gain} * w * x_pre")

    def _coded(self, neuron: Counter, onset: int) -> Any:
        """Neurons that fire once their inputs have finished, each spike as soon as it fits."""
        if (table := self.job.network.neurons[neuron.layer].table) is None:
            firing = f"awake and v >= theta * worth and count + worth <= {neuron.levels}"
            return self._group(
                neuron.name, firing, "v -= theta * worth; x = worth; count += x", onset
            )
        left = f"(stairs(clip(floor(v / theta), 0, {table.shape[1] - 1}) * dt, channel) - count)"
        stairs = b2.TimedArray(table.T.astype(float), DT)
        firing, reset = f"awake and abs{left} >= worth", f"x = sign{left} * worth; count += x"
        return self._group(neuron.name, firing, reset, onset, stairs=stairs)

    def _pool(self, pool: Pool, level: str) -> Any:
        """A pool sends each change in its `level`."""
        return self._group(pool.name, f"{level} != count", f"x = {level} - count; count += x")

    def _on_the_host(
        self, group: Any, potentials: Callable[[], np.ndarray], at: int | None = None
    ) -> None:
        """Set a group's potentials, which no synapse can compute, in each step or in one."""

        def update() -> None:
            if at in (None, self.clock.timestep[:] % self.period):
                group.v = potentials()

        order = group.thresholder["spike"].order - 1
        self.network.add(
            b2.NetworkOperation(update, clock=self.clock, when="synapses", order=order)
        )

    def _counts(self, projection: Projection) -> np.ndarray:
        """The running count behind each of its synapses."""
        places = np.searchsorted(self.neurons[projection.source], projection.pre)
        return self.groups[projection.source].count[:][places]

    def _worths(self) -> np.ndarray:
        """[steps, 1]: that of a spike in each step."""
        schedule = self.job.schedule
        return schedule.carry ** np.arange(schedule.steps)[::-1, None]

    def run(
        self, wanted: Mapping[str, np.ndarray], onsets: Mapping[str, int], frames: int
    ) -> dict[str, np.ndarray]:
        monitors = {}
        for name, neurons in wanted.items():
            variable = "v" if name in self.job.heads else "x"
            record = np.searchsorted(self.neurons[name], neurons)
            monitors[name] = b2.StateMonitor(self.groups[name], variable, record, when="end")
        self.network.add(*monitors.values())
        self.network.run(frames * self.period * DT, namespace={})
        results = {}
        for name, monitor in monitors.items():
            recorded = getattr(monitor, monitor.record_variables[0])[:]
            values = recorded.T.reshape(frames, self.period, -1).astype(np.int64)
            firing = slice(onsets[name], onsets[name] + self.job.schedule.steps)
            results[name] = (
                values[:, -1] if name in self.job.heads else values[:, firing] // self._worths()
            )
        return results

    def _group(
        self, name: str, threshold: str, reset: str, onset: int = 0, **constants: Any
    ) -> Any:
        schedule = self.job.schedule
        group = b2.NeuronGroup(
            len(self.neurons[name]),
            VARIABLES,
            threshold=threshold,
            reset=reset,
            clock=self.clock,
            namespace={
                "period": self.period,
                "onset": onset,
                "steps": schedule.steps,
                "carry": float(schedule.carry),
                **constants,
            },
        )
        group.run_regularly(NEW_STEP, when="start")
        order = 3 * len(self.groups)
        for offset, action in enumerate((group.thresholder["spike"], group.resetter["spike"]), 1):
            action.when, action.order = "synapses", order + offset
        self.groups[name] = group
        self.network.add(group)
        return group

    def _connect(self, group: Any, wiring: Sequence[Projection], rule: str) -> None:
        for p in wiring:
            synapses = b2.Synapses(
                self.groups[p.source], group, "w : 1", on_pre=rule, clock=self.clock
            )
            synapses.connect(i=np.searchsorted(self.neurons[p.source], p.pre), j=p.post)
            synapses.w = p.weight
            synapses.pre.order = group.thresholder["spike"].order - 1
            self.network.add(synapses)
