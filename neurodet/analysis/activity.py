"""How much each neuron spikes over many frames, in constant memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from neurodet.backends.model import SpikingModel
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import Concat, Graph, Node, Upsample
from neurodet.threads import parallel_map, thread_count

RUN = 32
"""The frames that a thread sums on its own."""


@dataclass(frozen=True)
class Activity:
    """Means over the frames, as [height, width, channels] for every node but the heads."""

    spikes: dict[str, np.ndarray]
    active: dict[str, np.ndarray]
    """Whether the neuron spiked at all: what `graded` sends a message for."""
    frames: int


def measure(
    model: SpikingModel,
    frames: Iterable[np.ndarray],
    schedule: str | None = None,
    steps: int | None = None,
) -> Activity:
    network, timing = model.network, model.schedule(schedule, steps)
    probes = tuple(node.name for node in network.graph.nodes if node.op in ("conv", "pool"))
    most = -(-timing.steps // network.levels) * (1 + max(network.peaks[n].max() for n in probes))

    def tally(run: Sequence[np.ndarray]) -> tuple[int, np.ndarray, dict[str, tuple[int, ...]]]:
        """A run's spikes and active frames, summed in the narrowest type, which is the fastest."""
        narrow, sums = np.min_scalar_type(most * RUN), None
        for outputs in model.outputs(run, None, schedule, steps, probes, trains=False):
            counts = np.concatenate([outputs[name] for name in probes], None)
            sums = np.zeros((2, len(counts)), narrow) if sums is None else sums
            sums[0] += counts
            sums[1] += (counts != 0).view(np.uint8)
        return len(run), np.asarray(sums), {name: outputs[name].shape for name in probes}

    count, totals, threads = 0, None, thread_count() if model.reentrant() else 1
    for length, sums, shapes in parallel_map(tally, batched(frames, RUN), threads):  # noqa: B007
        count += length
        totals = sums.astype(np.int64) if totals is None else np.add(totals, sums, out=totals)
    if totals is None:
        raise NeurodetError("there are no images to count spikes on")
    spikes, active = (_by_node(network.graph, shapes, total / count) for total in totals)
    return Activity(spikes, active, count)


def _by_node(
    graph: Graph, shapes: dict[str, tuple[int, ...]], flat: np.ndarray
) -> dict[str, np.ndarray]:
    """Cut the probes' values apart, and pass them through upsampling and concats."""
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    probed = dict(zip(shapes, np.split(flat, ends[:-1]), strict=True))

    def values(node: Node, sources: list[np.ndarray]) -> np.ndarray:
        if isinstance(node, Upsample):
            return sources[0].repeat(2, 0).repeat(2, 1)
        if isinstance(node, Concat):
            return np.concatenate(sources, 2)
        return probed[node.name].reshape(shapes[node.name]) if node.name in probed else np.zeros(0)

    return {name: found for name, found in graph.trace(np.zeros(0), values).items() if found.size}
