"""A differentiable count of synaptic operations, to be added to a loss."""

import torch
from torch import Tensor

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import IMAGE, Conv, Node, Pool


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
        parts = self.graph.parts(conv.sources[0])
        gains = [_spikes_per_unit(self.graph[part]) for part in parts]
        if set(gains) == {1}:
            spikes = counts.sum().float()
        else:
            sums = counts.sum((0, 2, 3)).float().split([self.graph.channels[p] for p in parts])
            spikes = torch.cat([gain * each for gain, each in zip(gains, sums, strict=True)]).sum()
        self.total = self.total + spikes * (fan_out / self.macs / len(counts))


def _spikes_per_unit(node: Node) -> int:
    """An average pool emits a sum, of 4 counts or about `kernel` times their mean."""
    return max(4, node.kernel) if isinstance(node, Pool) and node.kind == "avg" else 1
