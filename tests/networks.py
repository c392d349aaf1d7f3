"""Small integer networks for tests, and the integer arithmetic written a second time."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from neurodet.backends.model import SpikingModel
from neurodet.graph.architectures import Builder
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.network import Network, Neurons, Readout, peaks
from neurodet.graph.nodes import IMAGE, Conv, Pool, Upsample
from neurodet.netx.file import NetFile


def blueprint_of(graph, size=32):
    anchors = (((8.0, 8.0),),) * len(graph.heads)
    return Blueprint(graph, ("thing",), anchors, size, "yolov7", "letterbox")


def layered(*layers, levels=4, pool=None):
    """Layers given as (weight, bias, threshold), and a head that copies the last's channel 0."""
    net, x, neurons = Builder(), IMAGE, {}
    for weight, bias, threshold in layers:
        weight = np.int8(weight)
        x = net.conv(x, len(weight), weight.shape[2])
        neurons[x] = Neurons(
            weight, *(np.full(len(weight), v, np.int32) for v in (bias, threshold))
        )
    x = net.pool(x, pool) if pool else x
    copy = np.zeros((6, len(weight), 1, 1), np.int8)
    copy[:, 0] = 1
    readouts = {net.head(x, 6): Readout(copy, np.zeros(6, "f4"), np.ones(6, "f4"))}
    return Network(
        blueprint_of(net.graph()), levels, neurons, readouts, {x: 64} if pool == "avg" else {}
    )


def random_graph(rng, chain=False):
    """Convs of every kernel and stride with pools; unless a chain, also branches and two heads."""
    net = Builder()

    def conv(x, stride=1):
        channels = int(rng.choice([1, 3, 6, 16, 20, 35]))
        return net.conv(x, channels, int(rng.choice([1, 3, 3, 5])), stride)

    def pool(x, kernel=2):
        return net.pool(x, str(rng.choice(["max", "avg"])), kernel)

    def halve(x):
        return pool(conv(x)) if rng.random() < 0.7 else conv(x, 2)

    x = halve(IMAGE)
    if chain:
        x = halve(x)
        net.head(pool(conv(x), 3) if rng.random() < 0.3 else conv(x), 6)
        return net.graph()
    fine = conv(x)
    x = halve(net.concat(conv(conv(fine)), x))
    x = conv(x)
    x = conv(net.concat(pool(x, int(rng.choice([3, 5, 13]))), x))
    joined = net.concat(net.upsample(x), fine)
    net.head(conv(pool(joined, 3) if rng.random() < 0.3 else joined), 6)
    net.head(x, 6, int(rng.choice([1, 3])))
    return net.graph()


def random_network(seed, levels=4, chain=False, graph=None):
    """Random weights, with biases and thresholds set so that counts spread over 0..L."""
    rng = np.random.default_rng(seed)
    graph = graph or random_graph(rng, chain)
    pools = [n for n in graph.nodes if isinstance(n, Pool) and n.kind == "avg"]
    gains = {n.name: 64 if n.kernel == 2 else round(64 / n.kernel**2) + 1 for n in pools}
    peak, neurons, readouts = peaks(graph, levels, gains), {}, {}

    def apply(node, inputs):
        if not isinstance(node, Conv):
            return route(node, inputs, gains)
        most = int(np.clip(2**17 // (graph.fan_in(node) * peak[node.sources[0]].max()), 1, 127))
        weight = rng.integers(-most, most + 1, graph.weight_shape(node)).astype(np.int8)
        if node.is_head:
            bias, scale = rng.normal(size=(2, node.channels)).astype(np.float32)
            readouts[node.name] = Readout(weight, bias, scale / 100)
            return None
        current = convolve(node, inputs[0], weight).numpy()
        threshold = (current.std((0, 2, 3)) * 2 / levels).clip(1, 8000 / levels).astype(np.int32)
        bias = (threshold - current.mean((0, 2, 3))).clip(-20000, 20000).astype(np.int32)
        neurons[node.name] = Neurons(weight, bias, threshold)
        return counts(torch.from_numpy(current), neurons[node.name], levels)

    graph.trace(torch.from_numpy(random_pixels(seed, 1)).double(), apply)
    return Network(blueprint_of(graph), levels, neurons, readouts, gains)


def random_pixels(seed, count=2, height=32, width=32):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(-60, 316, (count, 3, height, width))
    return pixels.clip(0, 255).astype(np.uint8)


def frames(pixels):
    return list(pixels.transpose(0, 2, 3, 1))


def integer_values(network, pixels):
    """Every node's counts, and each head's `W·x`, as [N, h, w, channels], by PyTorch in float64."""

    def apply(node, inputs):
        if not isinstance(node, Conv):
            return route(node, inputs, network.gains)
        current = convolve(node, inputs[0], network.weight(node))
        layer = network.neurons.get(node.name)
        return counts(current, layer, network.levels) if layer else current

    values = network.graph.trace(torch.from_numpy(pixels).double(), apply)
    return {name: value.permute(0, 2, 3, 1).long().numpy() for name, value in values.items()}


def convolve(node, x, weight):
    return F.conv2d(x, torch.from_numpy(weight).double(), None, node.stride, node.padding)


def counts(current, layer, levels):
    bias, threshold = (torch.from_numpy(v).view(-1, 1, 1) for v in (layer.bias, layer.threshold))
    return ((current + bias + threshold // 2) // threshold).clip(0, levels)


def route(node, inputs, gains):
    if isinstance(node, Upsample):
        return F.interpolate(inputs[0], scale_factor=2.0)
    if not isinstance(node, Pool):
        return torch.cat(inputs, 1)
    geometry = (node.kernel, node.stride, node.padding)
    if node.kind == "max":
        return F.max_pool2d(inputs[0], *geometry)
    return F.avg_pool2d(inputs[0], *geometry, divisor_override=1) * gains[node.name] // 64


def assert_same(actual, expected):
    """Two streams of outputs are equal, bit for bit."""
    actual, expected = list(actual), list(expected)
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            np.testing.assert_array_equal(ours[name], theirs[name], name)


def model_of(network):
    return SpikingModel(NetFile.of(network, Path("test.net")))
