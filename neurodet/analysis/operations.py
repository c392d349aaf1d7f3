"""From spikes to the operations that they cause, for each way of running a network."""

import math
from collections import defaultdict
from dataclasses import astuple, dataclass

import numpy as np

from neurodet.analysis.activity import Activity
from neurodet.graph.network import Network
from neurodet.graph.nodes import IMAGE, Conv, Pool
from neurodet.graph.schedule import Schedule
from neurodet.netx.comparators import comparator_form
from neurodet.netx.layers import StockLayer


@dataclass(frozen=True)
class Work:
    """Counts for one image."""

    pixel_macs: float = 0
    binary_ops: float = 0
    """A binary spike reaching a synapse."""
    graded_ops: float = 0
    """A count reaching a synapse, which costs a multiply too."""
    pool_ops: float = 0
    """Either reaching a pool."""
    updates: float = 0
    spikes: float = 0
    """The updates in which a neuron sends something."""

    def __add__(self, other: Work) -> Work:
        return Work(*np.add(astuple(self), astuple(other)).tolist())


def schedule_work(network: Network, activity: Activity, schedule: Schedule) -> dict[str, Work]:
    """The work of each conv and pool. The pixels are weighted once a frame in every schedule."""
    graph, size, graded = network.graph, network.blueprint.size, schedule.name == "graded"
    shapes, macs = graph.shapes(size, size), graph.macs(size, size)
    events, work = activity.active if graded else activity.spikes, {}
    for node in graph.nodes:
        if isinstance(node, Pool):
            work[node.name] = Work(
                pool_ops=arrivals(events[node.sources[0]], node.kernel, node.stride).sum()
            )
        elif isinstance(node, Conv):
            if IMAGE in node.sources:
                ops = {"pixel_macs": macs[node.name]}
            else:
                reached = arrivals(events[node.sources[0]], node.kernel, node.stride).sum()
                ops = {"graded_ops" if graded else "binary_ops": reached * node.channels}
            spikes = 0 if node.is_head else events[node.name].sum()
            work[node.name] = Work(
                **ops, updates=math.prod(shapes[node.name]) * schedule.steps, spikes=spikes
            )
    return work


def comparator_work(network: Network, activity: Activity) -> dict[str, Work]:
    """The work of each node's stock layers, which is what a chip would run."""

    def sent(layer: StockLayer) -> np.ndarray:
        if layer.role == "total":
            return np.zeros((1, 1, 1))
        events = (activity.spikes if layer.role == "compare" else activity.active)[layer.node]
        # A pool on a concat is one layer for each part, and each is given its share of the events.
        return events * (layer.shape[0] / (layer.copies or 4) / events.shape[2])

    layers = comparator_form(network).layers
    work: dict[str, Work] = defaultdict(Work)
    for layer in layers:
        if layer.weight is None:
            continue
        source, kernel = layers[layer.sources[0]], layer.weight.shape[2]
        if source.role == "input":
            ops = {"pixel_macs": math.prod(layer.shape) * layer.weight[0].size}
        else:
            whole = layer.node != source.node and isinstance(network.graph[layer.node], Conv)
            fan_out = (
                len(layer.weight)
                if whole
                else np.count_nonzero(layer.weight[..., 0, 0]) / source.shape[0]
            )
            kind = "binary_ops" if source.role == "compare" else "graded_ops"
            ops = {kind: arrivals(sent(source), kernel, layer.stride).sum() * fan_out}
        work[layer.node] += Work(**ops, updates=math.prod(layer.shape), spikes=sent(layer).sum())
    return dict(work)


def effective_ops(network: Network, events: dict[str, np.ndarray], conv: Conv) -> float:
    """The events that reach a weight other than zero, which is what NeuroBench counts."""
    live = np.count_nonzero(network.weight(conv), 0)
    return float((arrivals(events[conv.sources[0]], conv.kernel, conv.stride) * live).sum())


def arrivals(events: np.ndarray, kernel: int, stride: int) -> np.ndarray:
    """[channels, kernel, kernel]: the events that each place in a window meets as it slides."""
    padding = (kernel - 1) // 2

    def seen(side: int) -> np.ndarray:
        starts = np.arange((side + 2 * padding - kernel) // stride + 1) * stride - padding
        return np.array([np.isin(np.arange(side), starts + k) for k in range(kernel)], float)

    rows, columns = seen(events.shape[0]), seen(events.shape[1])
    return np.einsum("iy,yxc,jx->cij", rows, events, columns, optimize=True)
