"""From spikes to the operations that they cause."""

from collections import defaultdict
from dataclasses import astuple, dataclass

import numpy as np

from neurodet.errors import unhandled
from neurodet.graph.nodes import (
    IMAGE,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    Linear,
    MaxPool,
    Slice,
    Spike,
    Staircase,
    Upsample,
)
from neurodet.graph.window import Axis, Window
from neurodet.integer.network import Network
from neurodet.integer.schedules import Schedule


@dataclass(frozen=True)
class Activity:
    """The spikes of one schedule, inhibitory ones too."""

    spikes: dict[str, np.ndarray]
    """Their mean over the frames, as [height, width, channels] for each node that sends them."""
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
    comparisons: float = 0
    """Those with which staircases find their counts, by bisection."""
    host_macs: float = 0
    """Those of attention, which does not spike."""

    def __add__(self, other: Work) -> Work:
        return Work(*np.add(astuple(self), astuple(other)).tolist())

    @classmethod
    def synaptic(cls, operations: float, graded: bool) -> Work:
        return cls(graded_ops=operations) if graded else cls(binary_ops=operations)


def schedule_work(network: Network, activity: Activity, schedule: Schedule) -> dict[str, Work]:
    """The work of each layer. The pixels are weighted once a frame in every schedule."""
    graph, events = network.graph, activity.spikes
    work: dict[str, Work] = defaultdict(Work)
    for node in graph.nodes:
        value = graph.values[node.name]
        match node:
            case Conv() if node.source == IMAGE:
                work[node.layer] += Work(pixel_macs=graph.macs[node.layer])
            case Conv() | Add():
                reached = sum(
                    arrivals(events[source], node.window).sum() for source in node.sources
                )
                fan_out = value.channels // graph.groups(node)
                work[node.layer] += Work.synaptic(reached * fan_out, schedule.graded)
            case Attention():
                # The host adds each spike to a count, as a pool does.
                taken = sum(events[source].sum() for source in node.sources)
                work[node.layer] += Work(host_macs=graph.macs[node.layer], pool_ops=taken)
            case Spike():
                work[node.layer] += Work(spikes=events[node.name].sum())
            case Staircase():
                edges = np.count_nonzero(
                    np.diff(np.asarray(network.neurons[node.layer].table)), axis=1
                )
                comparisons = np.ceil(np.log2(edges + 1)).mean() * value.size
                work[node.layer] += Work(spikes=events[node.name].sum(), comparisons=comparisons)
            case MaxPool() | AvgPool():
                work[node.layer] += Work(pool_ops=arrivals(events[node.source], node.window).sum())
            case Upsample() | Concat() | Slice():
                pass  # only wiring
            case _:
                unhandled(node, "the count of operations")
        if value.is_current:
            work[node.layer] += Work(updates=value.size * schedule.steps)
    return dict(work)


def effective_ops(network: Network, events: dict[str, np.ndarray], node: Linear) -> float:
    """The events that reach a weight other than zero, which is what NeuroBench counts."""
    live = np.count_nonzero(network.dense_weight(node), 0)
    arriving = np.concatenate([arrivals(events[source], node.window) for source in node.sources])
    return float((arriving * live).sum())


def arrivals(events: np.ndarray, window: Window) -> np.ndarray:
    """[channels, *kernel]: the events that each place in a window meets as it slides."""

    def seen(axis: Axis, side: int) -> np.ndarray:
        starts = np.arange(axis.outputs(side)) * axis.stride
        return np.array([np.isin(np.arange(side), starts + tap) for tap in axis.taps], float)

    rows, columns = map(seen, window.axes, events.shape[:2], strict=True)
    return np.einsum("iy,yxc,jx->cij", rows, events, columns, optimize=True)
