"""Folding a detector's scales into its weights, and rounding every layer."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch

from neurodet.conversion.rounding import Loss, round_neurons, round_readout, round_staircase
from neurodet.errors import NeurodetError, not_plain
from neurodet.graph.inference import Value, pool_gain
from neurodet.graph.nodes import Activation, Attention, AvgPool, Node, Spike
from neurodet.integer import attention
from neurodet.integer.network import (
    LARGEST_CEILING,
    LARGEST_SUM,
    TABLE_SIZE,
    Network,
    Neurons,
    Readout,
)
from neurodet.nn.detector import Detector
from neurodet.nn.layer import LayerModule
from neurodet.targets.netx.target import CPU, Target

MOST_ERROR = 0.1
BACKENDS = Target("cpu", current=LARGEST_SUM, bias=LARGEST_CEILING // 2, readout=LARGEST_SUM)
"""The widths for a network that stock layers will not run."""


@torch.no_grad()
def quantize(
    detector: Detector, target: Target = CPU, strict: bool = True
) -> tuple[Network, dict[str, Loss]]:
    """The integer network, and what rounding did to each layer. `strict` refuses much of that."""
    graph = detector.graph
    if graph.all(Activation):
        raise NeurodetError("a detector with float activations cannot be quantized: convert it")
    if not graph.is_plain and target != CPU:
        raise not_plain(f"the {target.name} target")
    widths = target if graph.is_plain else BACKENDS
    detector = copy.deepcopy(detector).cpu().double()
    units, weights, vectors, losses = detector.units(), {}, dict[str, Neurons | Readout](), {}
    fixed: list[Node] = [
        replace(p, gain=pool_gain(p, graph.values[p.source])) for p in graph.all(AvgPool)
    ]
    for node in graph.weighted:
        name, layer = node.layer, detector[node.layer]
        if not all(tensor.isfinite().all() for tensor in (*layer.folded(), layer.step)):
            raise NeurodetError(f"layer {name} has a weight or threshold that is not a number")
        if isinstance(node, Attention):
            weights[name], vectors[name], divisor = _attention(layer, units[name])
            fixed.append(replace(node, divisor=divisor))
            continue
        weights[name], vectors[name], loss = _linear(
            layer, units[name], graph.input_of(node), widths
        )
        if strict and graph.is_plain and loss.error > MOST_ERROR:
            raise NeurodetError(
                f"layer {name} does not fit the {target.name} target's {loss.limit}: rounding "
                f"would change its weights by {loss.error:.0%}, and the limit is {MOST_ERROR:.0%}; "
                "use fewer levels" + (", or the cpu target" if target != CPU else "")
            )
        losses[name] = loss
    neurons = {name: each for name, each in vectors.items() if isinstance(each, Neurons)}
    readouts = {name: each for name, each in vectors.items() if isinstance(each, Readout)}
    return Network(detector.blueprint.replacing(fixed), weights, neurons, readouts), losses


def _linear(
    layer: LayerModule, unit: torch.Tensor, x: Value, widths: Target
) -> tuple[np.ndarray, Neurons | Readout, Loss]:
    real, bias = layer.affine(unit)
    scale, offset = (layer.by_input(torch.tensor(v))[..., None, None] for v in (x.scale, x.offset))
    weight, shifted = (real * scale).numpy(), (bias + (real * offset).sum((1, 2, 3))).numpy()
    if layer.domain is not None:
        integers, gain, loss = round_staircase(weight, shifted, x, layer.domain.numpy(), widths)
        return integers, _staircase(layer, gain, shifted), loss
    if isinstance(spike := layer.fused.neuron, Spike):
        return round_neurons(weight, shifted, x, spike.levels, widths)
    return round_readout(weight, shifted, x, widths)


def _attention(layer: LayerModule, unit: torch.Tensor) -> tuple[np.ndarray, Neurons, int]:
    weight, worth, bias = (tensor.numpy() for tensor in layer.attending(unit))
    gain, a_place = attention.VALUE_GAIN / worth, math.log(2) / attention.PLACES_AN_OCTAVE
    divisor = int(np.clip(a_place * attention.LARGEST_WEIGHT / np.abs(weight).max(), 1, 2**48))
    integers = (
        (weight * divisor / a_place)
        .round()
        .clip(-attention.LARGEST_WEIGHT, attention.LARGEST_WEIGHT)
    )
    if layer.domain is None:
        threshold = gain.round().clip(1).astype(np.int32)
        neurons = Neurons((bias * threshold).round().astype(np.int32), threshold)
    else:
        neurons = _staircase(layer, gain, bias)
    return integers.astype(np.int16), neurons, divisor


def _staircase(layer: LayerModule, gain: np.ndarray, bias: np.ndarray) -> Neurons:
    """The neurons for an integer current of `gain` times the real one, less its bias."""
    assert layer.domain is not None
    least, most = layer.domain.numpy()
    threshold = np.ceil(gain * (most - least) / (TABLE_SIZE - 1)).clip(1).astype(np.int32)
    offset = (gain * (bias - least)).round().astype(np.int32)
    # Each entry is the count for the middle of the currents that lead to it.
    middles = (
        np.arange(TABLE_SIZE)[:, None] * threshold + (threshold - 1) / 2 - threshold // 2 - offset
    )
    table = layer.activate(torch.from_numpy(middles / gain + bias))
    return Neurons(offset, threshold, table.T.to(torch.int8).contiguous().numpy())
