"""Getting a detector ready for its first training step."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import Conv, Graph, Pool, Pooling
from neurodet.models.detector import Detector

OBJECTS_PER_IMAGE = 8
"""What a new head expects to find, spread over its cells."""


def fresh(blueprint: Blueprint) -> Detector:
    """A detector with random weights whose heads expect few objects."""
    detector = Detector(blueprint)
    shapes = blueprint.graph.shapes(blueprint.size, blueprint.size)
    for head, anchors in zip(blueprint.graph.heads, blueprint.anchors, strict=True):
        layer, cells = detector[head.name], len(anchors) * math.prod(shapes[head.name][1:])
        bias = torch.zeros(len(anchors), 5 + len(blueprint.classes))
        bias[:, 4] = math.log(OBJECTS_PER_IMAGE / cells)
        bias[:, 5:] = -math.log(len(blueprint.classes))
        layer.assign(0.1 * layer.conv.weight, bias.flatten())
    for layer in detector.hidden:
        layer.conv.weight.data = F.normalize(layer.conv.weight.data, dim=(1, 2, 3))  # type: ignore[arg-type]
    return detector


def with_new_heads(detector: Detector, classes: tuple[str, ...]) -> Detector:
    """The same hidden layers under fresh heads for other classes."""
    old = detector.blueprint
    heads = {
        head.name: replace(head, channels=len(anchors) * (5 + len(classes)))
        for head, anchors in zip(old.graph.heads, old.anchors, strict=True)
    }
    graph = Graph(tuple(heads.get(node.name, node) for node in old.graph.nodes))
    remade = fresh(replace(old, graph=graph, classes=classes))
    remade.layers.update({layer.node.name: layer for layer in detector.hidden})
    return remade


def set_pooling(detector: Detector, kind: Pooling) -> None:
    nodes = (replace(n, kind=kind) if isinstance(n, Pool) else n for n in detector.graph.nodes)
    detector.blueprint = replace(detector.blueprint, graph=Graph(tuple(nodes)))


def set_float(detector: Detector, pool: Pooling | None) -> None:
    for layer in detector.hidden:
        layer.use_leaky()
    if pool:
        set_pooling(detector, pool)


@torch.no_grad()
def renormalize(detector: Detector, pixels: Tensor) -> None:
    """Give each hidden layer unit filters and a batch norm that fits these images.

    The detector's function does not change, so training starts from what it can already do.
    """

    def refit(conv: Conv, x: Tensor, unit: Tensor) -> None:
        if conv.is_head:
            return
        layer = detector[conv.name]
        weight, bias = (tensor.clone() for tensor in layer.folded())
        length = weight.flatten(1).norm(dim=1).clamp_min(1e-12)
        weight /= length.view(-1, 1, 1, 1)
        z = F.conv2d(x, weight * unit.view(-1, 1, 1), None, conv.stride, conv.padding)
        z = F.max_pool2d(z, 2) if detector.pools_early(conv.name) else z
        variance, mean = torch.var_mean(z, (0, 2, 3))
        layer.conv.weight.copy_(weight)
        layer.conv.bias = None
        layer.norm = norm = nn.BatchNorm2d(conv.channels, device=x.device).eval()
        norm.running_mean, norm.running_var = mean, variance
        norm.weight.copy_(length * (variance + norm.eps).sqrt())
        norm.bias.copy_(bias + length * mean)

    detector.eval()(pixels, refit)
