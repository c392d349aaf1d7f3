"""A differentiable count of synaptic operations, to be added to a loss."""

import math

import torch
from torch import Tensor

from neurodet.graph.graph import Graph
from neurodet.graph.nodes import IMAGE, Conv


class SynapticLoad:
    """Watches one forward pass. `total` is its synaptic operations per multiply-accumulate."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.macs = graph, sum(graph.macs.values())
        self.total = torch.zeros(())

    def __call__(self, conv: Conv, counts: Tensor, unit: Tensor) -> None:
        if conv.source == IMAGE:
            return
        fan_out = conv.channels // conv.groups * conv.window.area / math.prod(conv.window.stride)
        scale = self.graph.values[conv.source].scale
        if (scale == 1).all():
            spikes = counts.sum().float()
        else:  # an average pool gives its mean here, and in integers sends a multiple of that
            spikes = (counts.sum((0, 2, 3)) / unit.new_tensor(scale)).sum()
        self.total = self.total + spikes * (fan_out / self.macs / len(counts))
