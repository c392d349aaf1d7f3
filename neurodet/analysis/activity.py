"""How much each neuron spikes over many frames, in constant memory."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np

from neurodet.backends.model import SpikingModel
from neurodet.detection.options import DEFAULTS, RunOptions
from neurodet.errors import NeurodetError, unhandled
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import AvgPool, Concat, Conv, IntegerNode, MaxPool, Pool, Spike, Upsample
from neurodet.integer.work import Activity
from neurodet.threads import parallel_map, thread_count

RUN = 32
"""The frames that a thread sums on its own."""


def measure(
    model: SpikingModel, frames: Iterable[np.ndarray], options: RunOptions = DEFAULTS
) -> Activity:
    graph, steps = model.network.graph, options.schedule_for(model.network).steps
    probes = tuple(node.name for node in graph.nodes if isinstance(node, Spike | Pool))
    peak = int(max(graph.values[name].peak.max() for name in probes)) + 1
    narrow = np.min_scalar_type(peak * math.ceil(steps / model.network.levels) * RUN)
    cells = sum(graph.values[name].size for name in probes)

    def tally(run: Sequence[np.ndarray]) -> tuple[int, np.ndarray]:
        """A run's spikes and active frames, summed in the narrowest type, which is the fastest."""
        sums = np.zeros((2, cells), narrow)
        for outputs in model.outputs(run, options, probes, trains=False):
            counts = np.concatenate([outputs[name] for name in probes], None)
            sums[0] += counts
            sums[1] += (counts != 0).view(np.uint8)
        return len(run), sums

    count, totals = 0, np.zeros((2, cells), np.int64)
    threads = thread_count() if model.reentrant() else 1
    for length, sums in parallel_map(tally, batched(frames, RUN), threads):
        count += length
        totals += sums
    if not count:
        raise NeurodetError("there are no images to count spikes on")
    spikes, active = (_by_node(graph, probes, total / count) for total in totals)
    return Activity(spikes, active, count)


def _by_node(
    graph: Graph[IntegerNode], probes: tuple[str, ...], flat: np.ndarray
) -> dict[str, np.ndarray]:
    """Cut the probes' values apart, and pass them through upsampling and concats."""
    ends = np.cumsum([graph.values[name].size for name in probes])
    probed, nothing = dict(zip(probes, np.split(flat, ends[:-1]), strict=True)), np.zeros(0)

    def sent(node: IntegerNode, sources: list[np.ndarray]) -> np.ndarray:
        match node:
            case Conv():
                return nothing
            case Spike() | MaxPool() | AvgPool():
                return probed[node.name].reshape(graph.values[node.name].channels_last)
            case Upsample():
                return sources[0].repeat(2, 0).repeat(2, 1)
            case Concat():
                return np.concatenate(sources, 2)
            case _:
                unhandled(node, "the count of spikes")

    return {name: found for name, found in graph.trace(nothing, sent).items() if found.size}
