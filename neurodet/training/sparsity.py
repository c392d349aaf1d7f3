"""A differentiable count of synaptic operations, to be added to a loss."""

import torch
from torch import Tensor

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import IMAGE, Conv, Graph, Pool


class SynapticLoad:
    """Watches one forward pass. `total` is its synaptic operations per multiply-accumulate."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.graph = blueprint.graph
        self.macs = sum(self.graph.macs(blueprint.size, blueprint.size).values())
        self.total = torch.zeros(())

    def __call__(self, conv: Conv, counts: Tensor, unit: Tensor) -> None:
        if conv.sources[0] == IMAGE:
            return
        fan_out = conv.channels * conv.kernel**2 / conv.stride**2
        gains = _spikes_per_unit(self.graph, conv.sources[0])
        if set(gains) == {1}:
            spikes = counts.sum().float()
        else:
            spikes = (counts.sum((0, 2, 3)) * unit.new_tensor(gains)).sum()
        self.total = self.total + spikes * (fan_out / self.macs / len(counts))


def _spikes_per_unit(graph: Graph, name: str) -> list[int]:
    """Per channel: an average pool emits a sum, of 4 counts or about `kernel` times their mean."""
    gains = []
    for part in graph.parts(name):
        node = graph[part]
        averages = isinstance(node, Pool) and node.kind == "avg"
        gains += [max(4, node.kernel) if averages else 1] * graph.channels[part]  # type: ignore[union-attr]
    return gains
