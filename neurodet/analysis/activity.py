"""How much each neuron spikes over many frames, in constant memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from neurodet.backends.model import SpikingModel
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import Concat, Conv, Node, Upsample


@dataclass(frozen=True)
class Activity:
    """Means over the frames, as [height, width, channels] for every node but the heads."""

    spikes: dict[str, np.ndarray]
    active: dict[str, np.ndarray]
    """Whether the neuron spiked at all: what `graded` sends a message for."""
    frames: int


class _Sum:
    """Adds in the values' own narrow type, which is ten times faster, until that could overflow."""

    def __init__(self, like: np.ndarray, most: int) -> None:
        self.recent, self.total = np.zeros_like(like), np.zeros(like.shape, np.int64)
        self.room, self.count = max(1, np.iinfo(like.dtype).max // max(1, most)), 0

    def add(self, values: np.ndarray) -> None:
        self.recent += values
        self.count += 1
        if self.count % self.room == 0:
            self.total += self.recent
            self.recent[:] = 0

    def mean(self) -> np.ndarray:
        return (self.total + self.recent) / self.count


def measure(
    model: SpikingModel,
    frames: Iterable[np.ndarray],
    schedule: str | None = None,
    steps: int | None = None,
) -> Activity:
    network, timing = model.network, model.schedule(schedule, steps)
    probes = tuple(node.name for node in network.graph.nodes if node.op in ("conv", "pool"))
    stretch = -(-timing.steps // network.levels)
    sums: dict[str, tuple[_Sum, _Sum]] = {}
    for outputs in model.outputs(frames, None, schedule, steps, probes, trains=False):
        for name in probes:
            counts = outputs[name]
            fired = (counts != 0).view(np.uint8)
            if name not in sums:
                most = stretch * (int(network.peaks[name].max()) + 1)
                sums[name] = _Sum(counts, most), _Sum(fired, 1)
            sums[name][0].add(counts)
            sums[name][1].add(fired)
    if not sums:
        raise NeurodetError("there are no images to count spikes on")

    def means(which: int) -> dict[str, np.ndarray]:
        def mean(node: Node, sources: list[np.ndarray]) -> np.ndarray:
            if isinstance(node, Upsample):
                return sources[0].repeat(2, 0).repeat(2, 1)
            if isinstance(node, Concat):
                return np.concatenate(sources, 2)
            head = isinstance(node, Conv) and node.is_head
            return np.zeros(0) if head else sums[node.name][which].mean()

        traced = network.graph.trace(np.zeros(0), mean)
        return {name: values for name, values in traced.items() if values.size}

    return Activity(means(0), means(1), sums[probes[0]][0].count)
