"""Folding a QCFS detector's scales into its weights, and rounding every layer."""

import copy
from dataclasses import replace

import numpy as np
import torch

from neurodet.conversion.rounding import Loss, round_neurons, round_readout
from neurodet.errors import NeurodetError
from neurodet.graph.inference import Value, pool_gain
from neurodet.graph.nodes import Activation, AvgPool, Spike
from neurodet.integer.network import Network
from neurodet.nn.detector import Detector
from neurodet.nn.layer import LayerModule
from neurodet.targets.netx.target import CPU, Target

MOST_ERROR = 0.1


@torch.no_grad()
def quantize(detector: Detector, target: Target = CPU) -> tuple[Network, dict[str, Loss]]:
    """The integer network, and what rounding did to each layer."""
    graph = detector.graph
    if graph.all(Activation):
        raise NeurodetError("only a QCFS detector can be quantized")
    detector = copy.deepcopy(detector).cpu().double()
    units, weights, neurons, readouts, losses = detector.units(), {}, {}, {}, {}
    for conv in graph.convs:
        name, x = conv.layer, graph.values[conv.source]
        weight, bias = _on_integers(detector[name], units[name], x)
        if isinstance(spike := graph[name], Spike):
            weights[name], neurons[name], loss = round_neurons(
                weight, bias, x.peak, spike.levels, target
            )
        else:
            weights[name], readouts[name], loss = round_readout(weight, bias, x.peak, target)
        if loss.error > MOST_ERROR:
            raise NeurodetError(
                f"layer {name} does not fit the {target.name} target's {loss.limit}: rounding "
                f"would change its weights by {loss.error:.0%}, and the limit is {MOST_ERROR:.0%}; "
                "use fewer levels" + (", or the cpu target" if target != CPU else "")
            )
        losses[name] = loss
    pools = (replace(p, gain=pool_gain(p, graph.values[p.source])) for p in graph.all(AvgPool))
    return Network(detector.blueprint.replacing(pools), weights, neurons, readouts), losses


def _on_integers(layer: LayerModule, unit: torch.Tensor, x: Value) -> tuple[np.ndarray, np.ndarray]:
    """A layer's real weight and bias, for the integers that it will read."""
    weight, bias = layer.affine(unit)
    if not (weight.isfinite().all() and bias.isfinite().all()):
        raise NeurodetError(f"layer {layer.name} has a weight or threshold that is not a number")
    scale, offset = (layer.by_input(torch.tensor(v))[..., None, None] for v in (x.scale, x.offset))
    return (weight * scale).numpy(), (bias + (weight * offset).sum((1, 2, 3))).numpy()
