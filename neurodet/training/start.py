"""Getting a detector ready for its first training step."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import Activation, Conv, Spike, Staircase, Weighted
from neurodet.nn.detector import Detector


def fresh(blueprint: Blueprint) -> Detector:
    """A detector with random weights whose heads expect few objects."""
    detector, graph = Detector(blueprint), blueprint.graph
    cells = [math.prod(graph.values[heads[0].name].grid) for heads in blueprint.maps]
    biases = blueprint.head_format.first_biases(cells, len(blueprint.classes))
    for heads, stacked in zip(blueprint.maps, biases, strict=True):
        parts = torch.from_numpy(stacked).split([head.channels for head in heads])
        for head, bias in zip(heads, parts, strict=True):
            detector[head.layer].assign(0.1 * detector[head.layer].conv.weight, bias)
    for layer in detector.hidden:
        if layer.norm:
            layer.conv.weight.data = F.normalize(layer.conv.weight.data, dim=(1, 2, 3))  # type: ignore[arg-type]
    return detector


def with_new_heads(detector: Detector, classes: tuple[str, ...]) -> Detector:
    """The same layers for other classes. In each map, the last head has those, and is made anew."""
    old, changed = detector.blueprint, {}
    for (*kept, last), channels in zip(
        old.maps, old.head_format.channels(len(classes)), strict=True
    ):
        changed[last.layer] = replace(last, channels=channels - sum(h.channels for h in kept))
    remade = fresh(replace(old, graph=old.graph.replacing(changed.values()), classes=classes))
    remade.layers.update({n: layer for n, layer in detector.layers.items() if n not in changed})
    return remade


def use_floats(detector: Detector) -> None:
    """Give each neuron that counts the activation that it follows, which for QCFS is leaky."""
    graph = detector.graph
    detector.change(Activation(n.name, n.sources, n.formula) for n in graph.all(Staircase))
    detector.change(Activation(n.name, n.sources) for n in graph.all(Spike))


def use_leaky(detector: Detector) -> None:
    """Make every activation leaky, but for the linear ones. One that is keeps its slope."""
    use_floats(detector)
    activations = detector.graph.all(Activation)
    detector.change(Activation(a.name, a.sources) for a in activations if not a.never_falls)


@torch.no_grad()
def renormalize(detector: Detector, pixels: Tensor) -> None:
    """Give each hidden convolution unit filters and a batch norm that fits these images.

    The detector's function does not change, so training starts from what it can already do.
    """

    def refit(conv: Weighted, inputs: list[Tensor], unit: Tensor) -> None:
        layer = detector[conv.layer]
        if layer.fused.neuron is None or not isinstance(conv, Conv):
            return
        weight, bias = (tensor.clone() for tensor in layer.folded())
        length = weight.flatten(1).norm(dim=1).clamp_min(1e-12)
        layer.conv.weight.copy_(weight / length.view(-1, 1, 1, 1))
        layer.conv.bias = None
        z = layer.unnormalized(inputs, unit, layer.fused.pool is not None)
        variance, mean = torch.var_mean(z, (0, 2, 3))
        layer.norm = norm = nn.BatchNorm2d(conv.channels, device=z.device).eval()
        norm.running_mean, norm.running_var = mean, variance
        norm.weight.copy_(length * (variance + norm.eps).sqrt())
        norm.bias.copy_(bias + length * mean)

    detector.eval()(pixels, refit)
