"""The one way from any importer to a `Detector`: layers and weights, checked as they come."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from neurodet.errors import NeurodetError
from neurodet.graph import inference
from neurodet.graph.blueprint import Blueprint, Resize
from neurodet.graph.builder import Builder
from neurodet.graph.formula import LINEAR, Formula
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import IMAGE, Node, Spike
from neurodet.graph.size import Size
from neurodet.graph.window import Axis, Window
from neurodet.heads.format import HeadFormat
from neurodet.nn.detector import Detector
from neurodet.nn.layer import LayerModule


@dataclass(frozen=True)
class Norm:
    scale: Tensor
    shift: Tensor
    mean: Tensor
    variance: Tensor
    eps: float


@dataclass(frozen=True)
class Filters:
    weight: Tensor
    bias: Tensor
    norm: Norm | None = None

    def then(self, gain: Tensor, shift: Tensor) -> Filters:
        """Followed by a gain and a shift for each channel. It must have no batch norm."""
        return Filters(self.weight * gain.view(-1, 1, 1, 1), self.bias * gain + shift)


@dataclass(frozen=True)
class Qcfs:
    levels: int
    ceiling: Tensor


class Assembly(Builder):
    def __init__(self, size: Size, channels: int) -> None:
        super().__init__()
        self.values = {IMAGE: inference.pixels((channels, size.height, size.width))}
        self.filters: dict[str, Filters] = {}
        self.qcfs: dict[str, Qcfs] = {}

    def _append(self, *nodes: Node) -> str:
        for node in nodes:
            self.values[node.name] = inference.infer(node, [self.values[s] for s in node.sources])
        return super()._append(*nodes)

    def convolve(
        self, source: str, filters: Filters, window: Window, neuron: Formula | Qcfs | None
    ) -> str:
        """A convolution with its neuron, or without one, a head."""
        channels, inputs = filters.weight.shape[:2]
        groups = self.values[source].channels // inputs
        if neuron is None:
            return self.fill(self.head(source, channels, window, groups), filters)
        name = self.conv(source, channels, window, groups=groups, formula=formula_of(neuron))
        return self.fill(name, filters, neuron)

    def fill(self, layer: str, filters: Filters, neuron: Formula | Qcfs = LINEAR) -> str:
        self.filters[layer] = filters
        if isinstance(neuron, Qcfs):
            self.qcfs[layer] = neuron
        return layer

    def grid_size(self, name: str) -> int:
        return self.values[name].size // self.values[name].channels

    @torch.no_grad()
    def detector(
        self, maps: list[list[str]], classes: tuple[str, ...], form: HeadFormat, resize: Resize
    ) -> Detector:
        """`maps` lists the heads that make up each output. What leads to none is left out."""
        heads = [head for stack in maps for head in stack]
        needed, by_name = set(heads), {node.name: node for node in self.nodes}
        for node in reversed(self.nodes):
            needed.update(node.sources if node.name in needed else ())
        body = (node for node in self.nodes if node.name in needed and node.name not in heads)
        nodes = tuple(
            Spike(node.name, node.sources, self.qcfs[node.name].levels)
            if node.name in self.qcfs
            else node
            for node in (*body, *map(by_name.__getitem__, heads))
        )
        stacks = tuple(map(len, maps)) if len(heads) > len(maps) else ()
        detector = Detector(
            Blueprint(Graph(nodes, self.values[IMAGE].shape), classes, form, resize, stacks)
        )
        for name, filters in self.filters.items():
            if name in needed:
                _load(detector[name], filters)
        for name, qcfs in self.qcfs.items():
            if not ((qcfs.ceiling > 0) & qcfs.ceiling.isfinite()).all():
                raise NeurodetError(f"layer {name} has a threshold that is not positive")
            if name in needed:
                detector[name].set_ceiling(qcfs.ceiling.flatten())
        return detector


def formula_of(neuron: Formula | Qcfs) -> Formula:
    """QCFS takes a formula's place only when the detector is made."""
    return neuron if isinstance(neuron, Formula) else LINEAR


def unshuffled(
    filters: Filters, window: Window, step: int, places: list[tuple[int, int, int]], inputs: int
) -> tuple[Filters, Window]:
    """A convolution behind a space-to-depth, as one convolution on the map before it.

    For each of its input channels, `places` has the channel, row and column that it came from.
    """
    count, _, rows, columns = filters.weight.shape
    weight = filters.weight.new_zeros(count, inputs, step * rows, step * columns)
    for i, (channel, y, x) in enumerate(places):
        weight[:, channel, y::step, x::step] += filters.weight[:, i]
    if step > 1:
        if window.dilation != (1, 1):
            raise NeurodetError("a dilated convolution behind a space-to-depth is not supported")
        window = Window(
            *(
                Axis(step * a.size, step * a.stride, step * a.before, step * a.after)
                for a in window.axes
            )
        )
    return replace(filters, weight=weight), window


def _load(layer: LayerModule, filters: Filters) -> None:
    if filters.weight.shape != layer.conv.weight.shape:
        raise NeurodetError(f"the weights of layer {layer.name} do not fit its input")
    if (norm := filters.norm) is None or layer.norm is None:
        layer.assign(filters.weight, filters.bias)
        return
    layer.conv.weight.copy_(filters.weight)
    layer.norm.weight.copy_(norm.scale)
    layer.norm.bias.copy_(norm.shift)
    layer.norm.running_mean, layer.norm.running_var = (
        norm.mean - filters.bias,
        norm.variance.clone(),
    )
    layer.norm.eps = norm.eps
