"""The operations of the stock layers, which are what a chip would run."""

import math
from collections import defaultdict

import numpy as np

from neurodet.graph.window import Window
from neurodet.integer.network import Network
from neurodet.integer.work import Activity, Work, arrivals
from neurodet.targets.netx.comparators import UNPOOL_COPIES, comparator_form
from neurodet.targets.netx.layers import StockLayer


def comparator_work(network: Network, exact: Activity, graded: Activity) -> dict[str, Work]:
    """For each layer of the network, the work of the stock layers that compute it."""
    layers = comparator_form(network).layers
    work: dict[str, Work] = defaultdict(Work)
    for layer in layers:
        if layer.weight is None:
            continue
        source, neurons = layers[layer.sources[0]], math.prod(layer.shape)
        work[layer.node] += Work(updates=neurons, spikes=_sent(layer, exact, graded).sum())
        if source.role == "input":
            work[layer.node] += Work(pixel_macs=neurons * layer.weight[0].size)
            continue
        if layer.node != source.node and layer.node in network.weights:
            fan_out: float = len(layer.weight)
        else:  # an adder or a pool, whose zeros are no synapses
            fan_out = np.count_nonzero(layer.weight[..., 0, 0]) / source.shape[0]
        window = Window.square(layer.weight.shape[2], layer.stride, layer.padding)
        reached = arrivals(_sent(source, exact, graded), window).sum()
        work[layer.node] += Work.synaptic(reached * fan_out, graded=source.role != "compare")
    return dict(work)


def _sent(layer: StockLayer, exact: Activity, graded: Activity) -> np.ndarray:
    if layer.role == "total":
        return np.zeros((1, 1, 1))
    events = (exact if layer.role == "compare" else graded).spikes[layer.node]
    # A pool on a concat is one layer for each part, and each is given its share of the events.
    channels = layer.shape[0] / (layer.copies or UNPOOL_COPIES)
    return events * (channels / events.shape[2])
