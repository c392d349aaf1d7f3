"""From spikes to the operations that they cause."""

from collections import defaultdict
from dataclasses import astuple, dataclass

import numpy as np

from neurodet.errors import unhandled
from neurodet.graph.nodes import IMAGE, AvgPool, Concat, Conv, MaxPool, Spike, Upsample
from neurodet.graph.window import Axis, Window
from neurodet.integer.network import Network
from neurodet.integer.schedules import Schedule


@dataclass(frozen=True)
class Activity:
    """Means over some frames, as [height, width, channels] for each node that sends spikes."""

    spikes: dict[str, np.ndarray]
    active: dict[str, np.ndarray]
    """Whether the neuron spiked at all: what `graded` sends a message for."""
    frames: int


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

    @classmethod
    def synaptic(cls, operations: float, binary: bool) -> Work:
        return cls(binary_ops=operations) if binary else cls(graded_ops=operations)


def schedule_work(network: Network, activity: Activity, schedule: Schedule) -> dict[str, Work]:
    """The work of each layer. The pixels are weighted once a frame in every schedule."""
    graph, events = network.graph, activity.spikes if schedule.binary else activity.active
    work: dict[str, Work] = defaultdict(Work)
    for node in graph.nodes:
        match node:
            case Conv():
                work[node.layer] += Work(updates=graph.values[node.name].size * schedule.steps)
                if node.source == IMAGE:
                    work[node.layer] += Work(pixel_macs=graph.macs[node.layer])
                else:
                    reached = arrivals(events[node.source], node.window).sum()
                    fan_out = node.channels // node.groups
                    work[node.layer] += Work.synaptic(reached * fan_out, schedule.binary)
            case Spike():
                work[node.layer] += Work(spikes=events[node.name].sum())
            case MaxPool() | AvgPool():
                work[node.layer] += Work(pool_ops=arrivals(events[node.source], node.window).sum())
            case Upsample() | Concat():
                pass  # only wiring
            case _:
                unhandled(node, "the count of operations")
    return dict(work)


def effective_ops(network: Network, events: dict[str, np.ndarray], conv: Conv) -> float:
    """The events that reach a weight other than zero, which is what NeuroBench counts."""
    live = np.count_nonzero(network.dense_weight(conv), 0)
    return float((arrivals(events[conv.source], conv.window) * live).sum())


def arrivals(events: np.ndarray, window: Window) -> np.ndarray:
    """[channels, *kernel]: the events that each place in a window meets as it slides."""

    def seen(axis: Axis, side: int) -> np.ndarray:
        starts = np.arange(axis.outputs(side)) * axis.stride
        return np.array([np.isin(np.arange(side), starts + tap) for tap in axis.taps], float)

    rows, columns = map(seen, window.axes, events.shape[:2], strict=True)
    return np.einsum("iy,yxc,jx->cij", rows, events, columns, optimize=True)
