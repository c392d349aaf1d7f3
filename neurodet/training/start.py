"""Getting a detector ready for its first training step."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import Activation, Conv, Neuron
from neurodet.nn.detector import Detector


def fresh(blueprint: Blueprint) -> Detector:
    """A detector with random weights whose heads expect few objects."""
    detector, graph = Detector(blueprint), blueprint.graph
    cells = [math.prod(graph.values[head.name].grid) for head in graph.heads]
    biases = blueprint.head_format.first_biases(cells, len(blueprint.classes))
    for head, bias in zip(graph.heads, biases, strict=True):
        layer = detector[head.layer]
        layer.assign(0.1 * layer.conv.weight, torch.from_numpy(bias))
    for layer in detector.hidden:
        layer.conv.weight.data = F.normalize(layer.conv.weight.data, dim=(1, 2, 3))  # type: ignore[arg-type]
    return detector


def with_new_heads(detector: Detector, classes: tuple[str, ...]) -> Detector:
    """The same hidden layers under fresh heads for other classes."""
    old = detector.blueprint
    widths = zip(old.graph.heads, old.head_format.channels(len(classes)), strict=True)
    graph = old.graph.replacing(replace(head, channels=channels) for head, channels in widths)
    remade = fresh(replace(old, graph=graph, classes=classes))
    remade.layers.update({layer.name: layer for layer in detector.hidden})
    return remade


def use_leaky(detector: Detector) -> None:
    """Make every neuron a leaky activation. One that is keeps its slope."""
    neurons = (node for node in detector.graph.nodes if isinstance(node, Neuron))
    detector.change(
        Activation(neuron.name, neuron.sources)
        for neuron in neurons
        if not (isinstance(neuron, Activation) and neuron.function == "leaky")
    )


@torch.no_grad()
def renormalize(detector: Detector, pixels: Tensor) -> None:
    """Give each hidden layer unit filters and a batch norm that fits these images.

    The detector's function does not change, so training starts from what it can already do.
    """

    def refit(conv: Conv, x: Tensor, unit: Tensor) -> None:
        layer = detector[conv.layer]
        if layer.fused.neuron is None:
            return
        weight, bias = (tensor.clone() for tensor in layer.folded())
        length = weight.flatten(1).norm(dim=1).clamp_min(1e-12)
        layer.conv.weight.copy_(weight / length.view(-1, 1, 1, 1))
        layer.conv.bias = None
        z = layer.unnormalized(x, unit, layer.fused.pool is not None)
        variance, mean = torch.var_mean(z, (0, 2, 3))
        layer.norm = norm = nn.BatchNorm2d(conv.channels, device=x.device).eval()
        norm.running_mean, norm.running_var = mean, variance
        norm.weight.copy_(length * (variance + norm.eps).sqrt())
        norm.bias.copy_(bias + length * mean)

    detector.eval()(pixels, refit)
