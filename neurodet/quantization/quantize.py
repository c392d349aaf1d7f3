"""Folding a QCFS detector's scales into its weights, and rounding every layer."""

import copy

import numpy as np
import torch

from neurodet.errors import NeurodetError
from neurodet.graph.network import PLAIN_SUM, Network, peaks
from neurodet.graph.nodes import Conv, Graph, Node, Pool
from neurodet.graph.targets import TARGETS
from neurodet.models.detector import Detector
from neurodet.quantization.rounding import Loss, round_neurons, round_readout

MOST_ERROR = 0.1


@torch.no_grad()
def quantize(detector: Detector, target: str = "cpu") -> tuple[Network, dict[str, Loss]]:
    """The integer network, and what rounding did to each layer."""
    if target not in TARGETS:
        raise NeurodetError(f"the target must be {' or '.join(TARGETS)}, not {target!r}")
    if (levels := detector.levels) is None:
        raise NeurodetError("only a QCFS detector can be quantized")
    detector = copy.deepcopy(detector).cpu().double()
    graph, units = detector.graph, detector.units()
    gains = _gains(graph, levels)
    peak, meanings = peaks(graph, levels, gains), _meanings(graph, gains)
    neurons, readouts, losses = {}, {}, {}
    for conv in graph.convs:
        name, source = conv.name, conv.sources[0]
        weight, bias = (tensor.numpy() for tensor in detector[name].affine(units[source]))
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise NeurodetError(f"layer {name} has a weight or threshold that is not a number")
        scale, offset = meanings[source]
        weight, bias = weight * scale[:, None, None], bias + weight.sum((2, 3)) @ offset
        if conv.is_head:
            readouts[name], loss = round_readout(weight, bias, peak[source], TARGETS[target])
        else:
            neurons[name], loss = round_neurons(weight, bias, peak[source], levels, TARGETS[target])
        if loss.error > MOST_ERROR:
            raise NeurodetError(
                f"layer {name} does not fit the {target} target's {loss.limit}: rounding would "
                f"change its weights by {loss.error:.0%}, and the limit is {MOST_ERROR:.0%}; "
                "use fewer levels" + (", or the cpu target" if target != "cpu" else "")
            )
        losses[name] = loss
    return Network(detector.blueprint, levels, neurons, readouts, gains, target), losses


def _gains(graph: Graph, levels: int) -> dict[str, int]:
    """A 2x2 pool is a plain sum. A wider one is about its side times the mean, within a byte."""
    pools = [node for node in graph.nodes if isinstance(node, Pool) and node.kind == "avg"]
    gains = {pool.name: PLAIN_SUM for pool in pools}
    for pool in pools:
        largest = int(peaks(graph, levels, gains)[pool.sources[0]].max()) * pool.kernel**2
        wanted = PLAIN_SUM if pool.kernel == 2 else round(PLAIN_SUM / pool.kernel)
        gains[pool.name] = max(1, min(wanted, 255 * PLAIN_SUM // largest))
    return gains


def _meanings(graph: Graph, gains: dict[str, int]) -> dict[str, np.ndarray]:
    """[2, channels] for each node: its value in the detector is scale · integer + offset."""

    def plain(channels: int) -> np.ndarray:
        return np.array([[1.0], [0.0]]).repeat(channels, 1)

    def meaning(node: Node, sources: list[np.ndarray]) -> np.ndarray:
        if isinstance(node, Conv):
            return plain(node.channels)
        if not (isinstance(node, Pool) and node.kind == "avg"):
            return np.concatenate(sources, 1)
        gain, (scale, offset) = gains[node.name], sources[0]
        scale = scale * PLAIN_SUM / (gain * node.kernel**2)
        return np.array([scale, offset + scale * (gain != PLAIN_SUM) / 2])  # the shift rounds down

    return graph.trace(plain(3), meaning)
