"""A graph as a PyTorch module."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import Concat, Conv, Graph, Node, Pool, Upsample
from neurodet.models.layer import Layer

Watcher = Callable[[Conv, Tensor, Tensor], None]
"""Called with each conv, its input, and the value of one unit of that input per channel."""


class Detector(nn.Module):
    """Maps pixels [N, 3, H, W], from 0 to 255, to the heads.

    Like the integer network it passes pixels and spike counts between layers, and folds what
    they are worth into the weights that read them.
    """

    def __init__(self, blueprint: Blueprint, norm: bool = True) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.trained_size: int | None = blueprint.size
        """The input side that its file gave, if it gave one."""
        graph = blueprint.graph
        self.layers = nn.ModuleDict(
            {
                conv.name: Layer(conv, graph.channels[conv.sources[0]], norm and not conv.is_head)
                for conv in graph.convs
            }
        )
        self.eval()

    def __getitem__(self, name: str) -> Layer:
        return cast(Layer, self.layers[name])

    @property
    def graph(self) -> Graph:
        return self.blueprint.graph

    @property
    def hidden(self) -> list[Layer]:
        """The layers that have an activation."""
        return [self[conv.name] for conv in self.graph.convs if not conv.is_head]

    @property
    def levels(self) -> int | None:
        """L, or None for a float detector."""
        return self.hidden[0].levels

    def units(self) -> dict[str, Tensor]:
        """What one unit of each node's output is worth, per channel."""
        pixel = self.hidden[0].conv.weight.new_full((3,), 1 / 255)
        return self.graph.trace(
            pixel, lambda node, us: self[node.name].step if node.name in self.layers else _join(us)
        )

    def forward(self, pixels: Tensor, watch: Watcher | None = None) -> list[Tensor]:
        units = self.units()

        def apply(node: Node, inputs: list[Tensor]) -> Tensor:
            if watch and isinstance(node, Conv):
                watch(node, inputs[0], units[node.sources[0]])
            return self.compute(node, inputs, units[node.sources[0]])

        dtype = self.hidden[0].conv.weight.dtype
        return self.graph.run(pixels.to(dtype, memory_format=torch.channels_last), apply)

    def pools_early(self, name: str) -> bool:
        """Whether a conv's max-pool can come before its activation, which must then never fall."""
        return self.graph.max_pooled(name) and not self[name].silu

    def compute(self, node: Node, inputs: list[Tensor], unit: Tensor) -> Tensor:
        """One node's output. A conv that `pools_early` does its pool's work too."""
        if isinstance(node, Conv):
            layer = self[node.name]
            return layer.activate(layer(inputs[0], unit, self.pools_early(node.name)))
        return inputs[0] if self.pools_early(node.sources[0]) else route(node, inputs)


def route(node: Pool | Upsample | Concat, inputs: list[Tensor]) -> Tensor:
    """Compute a node that has no weights."""
    match node:
        case Pool(kind="max"):
            return F.max_pool2d(inputs[0], node.kernel, node.stride, node.padding)
        case Pool():
            return F.avg_pool2d(inputs[0], node.kernel, node.stride, node.padding)
        case Upsample():
            return F.interpolate(inputs[0], scale_factor=2.0)
    return torch.cat(inputs, 1)


def _join(units: list[Tensor]) -> Tensor:
    return units[0] if len(units) == 1 else torch.cat(units)
