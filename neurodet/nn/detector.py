"""A graph as a PyTorch module."""

from collections.abc import Callable, Iterable
from typing import cast

import torch
from torch import Tensor, nn

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.fusion import Layer, fuse
from neurodet.graph.graph import Graph, run
from neurodet.graph.inference import BYTE
from neurodet.graph.nodes import IMAGE, POOLS, Conv, Neuron, Node, Pool, Pooling, Route
from neurodet.nn.layer import LayerModule
from neurodet.nn.operations import route

Watcher = Callable[[Conv, Tensor, Tensor], None]
"""Called with each conv, its input, and the value of one unit of that input per channel."""
Step = Layer[Neuron] | Route


class Detector(nn.Module):
    """Maps pixels [N, 3, H, W], from 0 to 255, to the heads.

    Like the integer network it passes pixels and spike counts between layers, and folds what
    they are worth into the weights that read them.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.trained_size: int | None = blueprint.size
        """The input side that its file gave, if it gave one."""
        self.layers = nn.ModuleDict()
        self.blueprint = blueprint
        self.eval()

    def __getitem__(self, layer: str) -> LayerModule:
        return cast(LayerModule, self.layers[layer])

    @property
    def blueprint(self) -> Blueprint:
        """It may be replaced by one with other neurons, pools, anchors or size."""
        return self._blueprint

    @blueprint.setter
    def blueprint(self, blueprint: Blueprint) -> None:
        self._blueprint, graph = blueprint, blueprint.graph
        self.steps: list[Step] = fuse(graph.nodes, may_pool=lambda _: True)
        fused = {step.conv: step for step in self.steps if isinstance(step, Layer)}
        for conv in graph.convs:
            if conv.layer not in self.layers:
                self.layers[conv.layer] = LayerModule(
                    fused[conv], graph.values[conv.source].channels
                )
            self[conv.layer].follow(fused[conv])

    @property
    def graph(self) -> Graph:
        return self.blueprint.graph

    @property
    def hidden(self) -> list[LayerModule]:
        """The layers that have neurons."""
        return [layer for layer in map(self.__getitem__, self.layers) if layer.fused.neuron]

    @property
    def levels(self) -> int | None:
        return self.blueprint.levels

    def change(self, nodes: Iterable[Node]) -> None:
        """Put these in place of the nodes that have their names."""
        self.blueprint = self.blueprint.replacing(nodes)

    def use_pooling(self, kind: Pooling) -> None:
        pools = (node for node in self.graph.nodes if isinstance(node, Pool))
        self.change(POOLS[kind](pool.name, pool.sources, pool.window) for pool in pools)

    def units(self) -> dict[str, Tensor]:
        """For each layer, what one unit of its input is worth, per channel."""
        graph, hidden = self.graph, self.hidden
        steps = {layer.name: layer.step for layer in hidden}
        steps[IMAGE] = hidden[0].conv.weight.new_full(graph.input[:1], 1 / BYTE)
        origins = {conv.layer: graph.values[conv.source].origins for conv in graph.convs}
        joined = {names: _join([steps[name] for name in names]) for names in origins.values()}
        return {layer: joined[names] for layer, names in origins.items()}

    def forward(self, pixels: Tensor, watch: Watcher | None = None) -> list[Tensor]:
        units = self.units()

        def apply(step: Step, inputs: list[Tensor]) -> Tensor:
            if not isinstance(step, Layer):
                return route(step, inputs)
            if watch:
                watch(step.conv, inputs[0], units[step.conv.layer])
            return self.compute(step, inputs[0], units[step.conv.layer])

        dtype = self.hidden[0].conv.weight.dtype
        return run(self.steps, pixels.to(dtype, memory_format=torch.channels_last), apply)

    def compute(self, step: Layer[Neuron], x: Tensor, unit: Tensor) -> Tensor:
        layer = self[step.conv.layer]
        return layer.activate(layer(x, unit, step.pool is not None))


def _join(units: list[Tensor]) -> Tensor:
    return units[0] if len(units) == 1 else torch.cat(units)
