"""A differentiable count of synaptic operations, to be added to a loss."""

import math

import torch
from torch import Tensor

from neurodet.graph.graph import Graph
from neurodet.graph.nodes import IMAGE, Linear, Weighted


class SynapticLoad:
    """Watches one forward pass. `total` is its synaptic operations per multiply-accumulate."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.macs = graph, sum(graph.macs.values())
        self.total = torch.zeros(())

    def __call__(self, node: Weighted, inputs: list[Tensor], unit: Tensor) -> None:
        if node.source == IMAGE or not isinstance(node, Linear):
            return
        outputs, window = (
            self.graph.values[node.name].channels // self.graph.groups(node),
            node.window,
        )
        fan_out = outputs * window.area / math.prod(window.stride)
        for source, counts in zip(node.sources, inputs, strict=True):
            self.total = self.total + self._spikes(source, counts) * (
                fan_out / self.macs / len(counts)
            )

    def _spikes(self, source: str, counts: Tensor) -> Tensor:
        if not self.graph.is_plain:  # about the set bits of `binary`, but smooth
            return (counts.abs().log1p() / math.log(4)).sum().float()
        scale = self.graph.values[source].scale
        if (scale == 1).all():
            return counts.sum().float()
        # An average pool gives its mean here, and in integers sends a multiple of that.
        return (counts.sum((0, 2, 3)) / counts.new_tensor(scale, dtype=torch.float32)).sum()
