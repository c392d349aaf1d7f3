"""Small integer networks for tests, and the integer arithmetic written a second time."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from neurodet.backends.model import SpikingModel
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.builder import Builder
from neurodet.graph.formula import LEAKY, SILU
from neurodet.graph.inference import pool_gain
from neurodet.graph.nodes import (
    IMAGE,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    Counter,
    Linear,
    MaxPool,
    Slice,
    Spike,
    Staircase,
    Upsample,
)
from neurodet.heads.formats import Yolov7
from neurodet.integer.network import TABLE_SIZE, Network, Neurons, Readout
from neurodet.targets.netx.file import NetxFile
from tests.graphs import random_graph


def blueprint_of(graph):
    return Blueprint(graph, ("thing",), Yolov7((((8.0, 8.0),),) * len(graph.heads)), "letterbox")


def spiking_blueprint(graph, levels):
    """With QCFS neurons, and each average pool's gain fixed."""
    blueprint = blueprint_of(graph).spiking(levels)
    pools, values = blueprint.graph.all(AvgPool), blueprint.graph.values
    return blueprint.replacing(replace(p, gain=pool_gain(p, values[p.source])) for p in pools)


def layered(*layers, levels=4, pool=None):
    """Layers given as (weight, bias, threshold), and a head that copies the last's channel 0."""
    net, x, weights, neurons = Builder(), IMAGE, {}, {}
    for weight, bias, threshold in layers:
        weight = np.int8(weight)
        x = net.conv(x, len(weight), weight.shape[2])
        vectors = (np.full(len(weight), value, np.int32) for value in (bias, threshold))
        weights[x], neurons[x] = weight, Neurons(*vectors)
    head = net.head(net.pool(x, pool) if pool else x, 6)
    weights[head] = np.zeros((6, len(weight), 1, 1), np.int8)
    weights[head][:, 0] = 1
    readouts = {head: Readout(np.zeros(6, "f4"), np.ones(6, "f4"))}
    return Network(spiking_blueprint(net.graph(32), levels), weights, neurons, readouts)


def random_network(seed, levels=4, signed=False, **kind):
    """Random weights, with biases and thresholds set so that counts spread over their range."""
    rng = np.random.default_rng(seed)
    drawn = random_graph(rng, min(levels, 63), signed=signed, **kind)
    blueprint = spiking_blueprint(drawn, min(levels, 63))
    if signed:
        blueprint = blueprint.replacing(signed_nodes(rng, blueprint.graph, levels))
    graph, weights, neurons, readouts = blueprint.graph, {}, {}, {}

    def apply(node, inputs):
        if isinstance(node, Linear):
            largest = graph.fan_in(node) * graph.input_of(node).peak.max()
            most = int(np.clip(2 ** (22 if signed else 17) // max(1, largest), 1, 127))
            weights[node.layer] = np.int8(rng.integers(-most, most + 1, graph.weight_shape(node)))
        if isinstance(node, Attention):
            weights[node.layer] = np.int16(rng.integers(-3000, 30000, graph.weight_shape(node)))
        if node in graph.heads:
            bias, scale = rng.normal(size=(2, node.channels)).astype(np.float32)
            readouts[node.layer] = Readout(bias, scale / 100)
        if isinstance(node, Counter):
            neurons[node.layer] = random_neurons(rng, node, inputs[0].numpy())
        return compute(node, inputs, weights, neurons)

    graph.trace(torch.from_numpy(random_pixels(seed, 1)).double(), apply)
    return Network(blueprint, weights, neurons, readouts)


def signed_nodes(rng, graph, levels):
    """Staircases of several ranges, and now and then a QCFS neuron with levels of its own."""
    for i, spike in enumerate(graph.all(Spike)):
        highest = int(rng.choice([levels, 1 + levels // 2]))
        if i and rng.random() < 0.2:
            yield replace(spike, levels=min(highest, 63))
        else:
            lowest, formula = -int(rng.choice([0, 1, levels])), (SILU, LEAKY)[rng.integers(2)]
            yield Staircase(spike.name, spike.sources, formula, lowest, highest)
    yield from (replace(node, divisor=200 * levels**2) for node in graph.all(Attention))


def random_neurons(rng, node, current):
    spread, mean = current.std((0, 2, 3)), current.mean((0, 2, 3))
    if isinstance(node, Spike):
        threshold = np.int32((spread * 2 / node.levels).clip(1, 8000 / node.levels))
        return Neurons(np.int32((threshold - mean).clip(-20000, 20000)), threshold)
    threshold = np.int32((spread * 4 / TABLE_SIZE).clip(1, 2000))
    table = np.int8(rng.integers(node.lowest, node.levels + 1, (len(mean), TABLE_SIZE)))
    table = np.sort(table) if rng.random() < 0.5 else table
    return Neurons(np.int32(threshold * TABLE_SIZE / 2 - mean), threshold, table)


def random_pixels(seed, count=2, height=32, width=32):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(-60, 316, (count, 3, height, width))
    return pixels.clip(0, 255).astype(np.uint8)


def frames(pixels):
    return list(pixels.transpose(0, 2, 3, 1))


def integer_values(network, pixels):
    """Every node's counts or current, as [N, h, w, channels], by PyTorch in float64."""
    values = network.graph.trace(
        torch.from_numpy(pixels).double(),
        lambda node, inputs: compute(node, inputs, network.weights, network.neurons),
    )
    return {name: value.permute(0, 2, 3, 1).long().numpy() for name, value in values.items()}


def compute(node, inputs, weights, neurons):
    x = inputs[0]
    match node:
        case Conv(window=window):
            weight, x = torch.from_numpy(weights[node.layer]).double(), F.pad(x, window.padding)
            return F.conv2d(x, weight, None, window.stride, 0, window.dilation, node.groups)
        case Add():
            weight = torch.from_numpy(weights[node.layer]).double()
            return torch.einsum("snchw,cs->nchw", torch.stack(inputs), weight[..., 0, 0])
        case Attention():
            return attended(node, inputs, torch.from_numpy(weights[node.layer]))
        case Spike() | Staircase():
            stored = neurons[node.layer]
            bias, theta = (torch.tensor(v).view(-1, 1, 1) for v in (stored.bias, stored.threshold))
            passed = (x + bias + theta // 2) // theta
            if stored.table is None:
                return passed.clip(0, node.levels)
            channel = torch.arange(len(bias)).view(-1, 1, 1)
            return torch.tensor(stored.table).double()[channel, passed.clip(0, 1023).long()]
        case Slice():
            return x[:, list(node.channels)]
        case MaxPool(window=window):
            return F.max_pool2d(
                F.pad(x, window.padding, value=-torch.inf), window.kernel, window.stride
            )
        case AvgPool(window=window):
            x = F.pad(x, window.padding)
            return (
                F.avg_pool2d(x, window.kernel, window.stride, divisor_override=1) * node.gain // 64
            )
        case Upsample():
            return F.interpolate(x, scale_factor=2.0)
        case Concat():
            return torch.cat(inputs, 1)
    raise NotImplementedError(node)


def attended(node, inputs, weight):
    queries, keys, values = (x.long().flatten(2).unflatten(1, (node.heads, -1)) for x in inputs)
    scores = torch.einsum("nhci,nhcj->nhij", queries * weight.view(node.heads, -1, 1), keys)
    behind = (scores.amax(3, keepdim=True) - scores) // node.divisor
    shares = (32768 * 0.5 ** (behind.double() / 32) + 0.25).long()
    sums = torch.einsum("nhij,nhcj->nhci", shares, values)
    return (256 * sums // shares.sum(3)[:, :, None]).reshape(inputs[2].shape).double()


def assert_same(actual, expected):
    """Two streams of outputs are equal, bit for bit."""
    actual, expected = list(actual), list(expected)
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            np.testing.assert_array_equal(ours[name], theirs[name], name)


def model_of(network):
    return SpikingModel(NetxFile.of(network, Path("test.net")))
