"""The same networks in other tools, each as a function from uint8 pixels to heads."""

import io
import warnings

import cv2
import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from spikingjelly.activation_based import neuron
from torch import nn

from neurodet.backends.arrays.torch_backend import recorded
from neurodet.graph.graph import run
from neurodet.graph.nodes import IMAGE, Activation, Conv, Pool, Spike
from neurodet.nn.operations import route

LAST = torch.channels_last


class FloatAnn(nn.Module):
    """A plain PyTorch network with its batch norms and the pixel scale folded in."""

    def __init__(self, detector):
        super().__init__()
        self.graph, self.convs, units = detector.graph, nn.ModuleDict(), detector.units()
        for node in self.graph.weighted:
            self.convs[node.layer] = _conv(node, *detector[node.layer].affine(units[node.layer]))

    def forward(self, x):
        values = {IMAGE: x}
        for node in self.graph.nodes:
            inputs = [values[source] for source in node.sources]
            if isinstance(node, Conv):
                values[node.name] = self.convs[node.layer](inputs[0])
            elif isinstance(node, Activation):
                values[node.name] = F.leaky_relu(inputs[0], node.formula.slope, inplace=True)
            else:
                values[node.name] = route(node, inputs)
        return [values[head.name] for head in self.graph.heads]


def pytorch(ann, compiled=False, device="cpu", replayed=False):
    ann = ann.to(device)
    if compiled:
        torch.compiler.reset()  # or after a few shapes it would quietly stop compiling
    network = torch.compile(ann, options={"freezing": True}, dynamic=False) if compiled else ann
    return _on_arrays(network, device, replayed)


def onnx_model(ann, shape):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(ann, (torch.zeros(shape),), file := io.BytesIO(), dynamo=False)
    return file.getvalue()


def onnx_runtime(model, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    return lambda pixels: session.run(None, {name: pixels.astype(np.float32)})


def opencv(model):
    network = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    names = network.getUnconnectedOutLayersNames()

    def heads(pixels):
        network.setInput(pixels.astype(np.float32))
        return network.forward(names)

    return heads


def spikingjelly_neurons(threshold):
    node = neuron.IFNode(threshold, v_reset=None, step_mode="m").eval()

    def fire(currents):
        node.reset()
        return node(currents)

    return fire


def sinabs_neurons(threshold):
    import sinabs

    node = sinabs.layers.IAF(torch.tensor(threshold), sinabs.activation.SingleSpike).eval()

    def fire(currents):
        node.reset_states()
        return node(currents.transpose(0, 1)).transpose(0, 1)

    return fire


def rate(network, steps, neurons, device="cpu", replayed=False):
    """The `rate` schedule on float32 copies of the integers, so that it can agree exactly.

    All steps of a layer go through one convolution, and the first layer's is computed once.
    """
    graph, levels, convs, fire, starts = network.graph, network.levels, {}, {}, {}
    for node in graph.weighted:
        name, layer = node.layer, network.neurons.get(node.layer)
        weight = torch.tensor(network.weights[name]).float()
        if layer is None:
            convs[name] = _conv(node, weight, torch.zeros(node.channels)).to(device)
            continue
        gain = 1 if node.source == IMAGE else levels
        convs[name] = _conv(node, gain * weight, torch.tensor(layer.bias)).to(device)
        threshold = float(levels * layer.threshold[0])
        fire[name], starts[name] = neurons(threshold), threshold // 2

    def apply(node, inputs):
        x = inputs[0]
        if isinstance(node, Pool):
            counts = x.clone().unflatten(0, (steps, -1))
            for t in range(1, steps):
                counts[t] += counts[t - 1]
            pooled = route(node, [counts.flatten(0, 1)]).unflatten(0, (steps, -1))
            for t in reversed(range(1, steps)):
                pooled[t] -= pooled[t - 1]
            return pooled.flatten(0, 1)
        if isinstance(node, Spike):
            currents = x.unflatten(0, (steps, -1))
            currents[0] += starts[node.layer]
            return fire[node.layer](currents).flatten(0, 1).contiguous(memory_format=LAST)
        if not isinstance(node, Conv):
            return route(node, inputs)
        if node in graph.heads:
            return convs[node.layer](x.unflatten(0, (steps, -1)).sum(0))
        currents = convs[node.layer](x)
        return torch.cat([currents] * steps) if node.source == IMAGE else currents

    def finished(head, totals):
        frames = totals.transpose(0, 2, 3, 1)
        return np.stack([network.finish(head.name, total, levels / steps) for total in frames])

    totals = _on_arrays(lambda x: run(graph.nodes, x, apply), device, replayed)
    return lambda pixels: list(map(finished, graph.heads, totals(pixels), strict=True))


def _on_arrays(network, device, replayed):
    def run(pixels):
        return network(pixels.to(device).to(torch.float32, memory_format=LAST))

    @torch.inference_mode()
    def heads(pixels):
        nonlocal run, replayed
        if replayed:
            run, replayed = recorded(run, torch.from_numpy(pixels)), False
        return [head.cpu().numpy() for head in run(torch.from_numpy(pixels))]

    return heads


def _conv(node, weight, bias):
    axis = node.window.rows
    conv = nn.Conv2d(weight.shape[1], node.channels, axis.size, axis.stride, axis.before)
    conv.load_state_dict({"weight": weight, "bias": bias})
    return conv.requires_grad_(False).to(memory_format=LAST)
