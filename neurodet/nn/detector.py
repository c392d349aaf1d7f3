"""A graph as a PyTorch module."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.fusion import Layer, fuse
from neurodet.graph.graph import Graph, run
from neurodet.graph.inference import BYTE, Value
from neurodet.graph.nodes import IMAGE, POOLS, Neuron, Node, Pool, Pooling, Route, Weighted
from neurodet.graph.size import Size
from neurodet.nn.layer import LayerModule
from neurodet.nn.operations import route

Watcher = Callable[[Weighted, list[Tensor], Tensor], None]
"""Called with each weighted node, its inputs, and the value of one unit of each input channel."""
Step = Layer[Neuron] | Route


class Detector(nn.Module):
    """Maps pixels [N, C, H, W], from 0 to 255, to its maps.

    Like the integer network it passes pixels and spike counts between layers, and folds what
    they are worth into the weights that read them.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.trained_size: Size | None = blueprint.size
        """The input size that its file gave, if it gave one."""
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
        fused = {step.synapses.layer: step for step in self.steps if isinstance(step, Layer)}
        for node in graph.weighted:
            if node.layer not in self.layers:
                self.layers[node.layer] = LayerModule(fused[node.layer], graph)
            self[node.layer].follow(fused[node.layer])
        self._inputs = {node.layer: graph.input_of(node) for node in graph.weighted}

    @property
    def graph(self) -> Graph:
        return self.blueprint.graph

    @property
    def hidden(self) -> list[LayerModule]:
        """The layers that have neurons."""
        return [self[node.layer] for node in self.graph.nodes if isinstance(node, Neuron)]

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
        return {layer: _unit(x, steps) for layer, x in self._inputs.items()}

    def forward(self, pixels: Tensor, watch: Watcher | None = None) -> list[Tensor]:
        units = self.units()

        def apply(step: Step, inputs: list[Tensor]) -> Tensor:
            if not isinstance(step, Layer):
                return route(step, inputs)
            unit = units[step.synapses.layer]
            if watch:
                watch(step.synapses, inputs, unit)
            return self.compute(step, inputs, unit)

        dtype = self.hidden[0].conv.weight.dtype
        heads = run(self.steps, pixels.to(dtype, memory_format=torch.channels_last), apply)
        return self.blueprint.stacked(heads, partial(torch.cat, dim=1))

    def compute(self, step: Layer[Neuron], inputs: list[Tensor], unit: Tensor) -> Tensor:
        layer = self[step.synapses.layer]
        return layer.activate(layer(inputs, unit, step.pool is not None))


def _unit(x: Value, steps: dict[str, Tensor]) -> Tensor:
    pieces = [steps[name] for name, _ in x.origins]
    joined = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
    return joined if x.picks is None else joined[x.picks]
