"""Integrate-and-fire neurons, pools and heads as Brian2 equations and Synapses.

Frames follow one another, each `period` steps long. Within a step the layers act in order, so a
spike arrives in the step in which it is sent. A spike carries `x`, which only pixels and average
pools raise above 1, and `count` is the sum of `x` since the frame began.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import brian2 as b2
import numpy as np

from neurodet.backends.base import Job
from neurodet.backends.brian.wiring import Projection, projections
from neurodet.errors import cannot, unhandled
from neurodet.graph.nodes import (
    IMAGE,
    AvgPool,
    Concat,
    Conv,
    IntegerNode,
    MaxPool,
    Pool,
    Spike,
    Upsample,
)
from neurodet.integer.schedules import Exact, Graded, Rate

DT = 1 * b2.ms
VARIABLES = """
v : 1
x : 1
count : 1
initial : 1 (constant)
drive : 1 (constant)
theta : 1 (constant)
step = t_in_timesteps % period : integer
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
        if node.layer in needed and node.layer not in given and isinstance(node, Conv | Pool):
            wiring[node.layer] = projections(job, node, needed[node.layer])
            for p in wiring[node.layer]:
                needed[p.source] = np.union1d(needed.get(p.source, p.pre[:0]), p.pre)

    def onset(node: IntegerNode, earlier: list[int]) -> int:
        """The step of a period in which a node starts to send."""
        waits = isinstance(node, Spike) and isinstance(job.schedule, Exact)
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
            feed[:, : values.shape[1]] = values
        else:
            lit = self.period if isinstance(self.job.schedule, Rate) else 1
            feed[:, :lit] = values[:, None]
        source = b2.TimedArray(feed.reshape(-1, feed.shape[2]), DT)
        self._group(name, "feed(t, i) > 0", "x = feed(t, i); count += x", feed=source)

    def add(self, node: IntegerNode, wiring: Sequence[Projection], onset: int) -> None:
        match node:
            case Conv():  # a head, since any other is the synapses of its neuron
                self._connect(
                    self._group(node.name, "False", "x = 0"), wiring, "v_post += w * x_pre"
                )
            case Spike():
                self._neurons(node, wiring, onset)
            case AvgPool():
                self._pool(node, wiring, f"floor({node.gain} * v / 64)", "v_post += x_pre")
            case MaxPool() if all(isinstance(self.job.graph[p.source], Spike) for p in wiring):
                # The general rule below, for binary spikes, in a form that Brian2 can vectorize.
                rule = "x_post += int(count_pre > count_post)"
                self._pool(node, wiring, "(count + int(x > 0))", rule)
            case MaxPool():
                self._pool(node, wiring, "v", "v_post = clip(count_pre, v_post, inf)")
            case Upsample() | Concat():
                raise cannot("a Brian2 group", node)  # synapses reach through these
            case _:
                unhandled(node, "Brian2")

    def _neurons(self, spike: Spike, wiring: Sequence[Projection], onset: int) -> None:
        graph, schedule = self.job.graph, self.job.schedule
        firing = f"v >= theta and step >= {onset} and step < {onset + schedule.steps}"
        group = self._group(spike.name, firing, "v -= theta; x = 1; count += 1")
        stored = self.job.network.neurons[spike.layer]
        channel = self.neurons[spike.name] % graph.values[spike.name].channels
        bias, theta = stored.bias[channel].astype(float), stored.threshold[channel].astype(float)
        match schedule:
            case Exact():
                group.theta, group.initial, gain = theta, np.floor(theta / 2) + bias, 1
            case Rate():
                theta = spike.levels * theta
                group.theta, group.initial, group.drive = theta, np.floor(theta / 2), bias
                gain = 1 if graph[spike.source].source == IMAGE else spike.levels
            case Graded():
                raise cannot("Brian2", schedule)
            case _:
                unhandled(schedule, "Brian2")
        self._connect(group, wiring, f"v_post += {gain} * w * x_pre")

    def _pool(self, pool: Pool, wiring: Sequence[Projection], level: str, rule: str) -> None:
        """A pool sends the rise in `level`, which `rule` keeps up to date."""
        group = self._group(pool.name, f"{level} > count", f"x = {level} - count; count += x")
        self._connect(group, wiring, rule)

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
            results[name] = values[:, -1] if name in self.job.heads else values[:, firing]
        return results

    def _group(self, name: str, threshold: str, reset: str, **constants: Any) -> Any:
        group = b2.NeuronGroup(
            len(self.neurons[name]),
            VARIABLES,
            threshold=threshold,
            reset=reset,
            clock=self.clock,
            namespace={"period": self.period, **constants},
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
