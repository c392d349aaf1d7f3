"""How much each neuron spikes over many frames, in constant memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched

import numpy as np

from neurodet.backends.model import SpikingModel
from neurodet.detection.options import Numpy, RunOptions
from neurodet.errors import NeurodetError, unhandled
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import (
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    Counter,
    IntegerNode,
    MaxPool,
    Pool,
    Slice,
    Spike,
    Staircase,
    Upsample,
)
from neurodet.integer.schedules import COUNTS, Code, Schedule
from neurodet.integer.work import Activity, Work, schedule_work
from neurodet.threads import parallel_map, thread_count

RUN = 32
"""The frames that a thread sums on its own."""


def follows_from_counts(schedule: Schedule, graph: Graph[IntegerNode]) -> bool:
    """Whether the counts tell a schedule's spikes. The bits of a sum are not those of its parts."""
    return isinstance(schedule, Code) and (schedule.carry == 1 or not graph.all(AvgPool))


def measure_codes(
    model: SpikingModel, frames: Iterable[np.ndarray], codes: Sequence[Code]
) -> list[Activity]:
    """The spikes of several codes, from one pass that computes the counts."""

    def spikes(run: Sequence[np.ndarray], probes: tuple[str, ...]) -> Iterator[list[np.ndarray]]:
        for outputs in model.outputs(run, RunOptions(schedule=type(COUNTS)), probes, trains=False):
            counts = np.concatenate([outputs[name] for name in probes], None)
            yield [code.spikes(counts) for code in codes]

    return _means(model, frames, spikes, len(codes), steps=model.network.levels)


def measure(model: SpikingModel, frames: Iterable[np.ndarray], schedule: Schedule) -> Activity:
    if isinstance(schedule, Code) and follows_from_counts(schedule, model.network.graph):
        return measure_codes(model, frames, [schedule])[0]
    stepping = isinstance(schedule, Code)  # which the native backend would skip
    options = RunOptions(Numpy() if stepping else None, type(schedule), schedule.steps)

    def spikes(run: Sequence[np.ndarray], probes: tuple[str, ...]) -> Iterator[list[np.ndarray]]:
        for outputs in model.outputs(run, options, probes, trains=stepping):
            sums = [
                outputs[name].sum(0, np.uint8) if stepping else outputs[name] for name in probes
            ]
            yield [np.concatenate(sums, None)]

    return _means(model, frames, spikes, 1, schedule.steps)[0]


def spikes_per_mac(model: SpikingModel, frames: Iterable[np.ndarray]) -> float:
    """The synaptic operations of a network's default code, per dense multiply-accumulate."""
    network, code = model.network, model.network.default_code
    work = sum(schedule_work(network, measure(model, frames, code), code).values(), Work())
    return work.binary_ops / sum(network.graph.macs.values())


def _means(
    model: SpikingModel,
    frames: Iterable[np.ndarray],
    spikes: Callable[[Sequence[np.ndarray], tuple[str, ...]], Iterable[list[np.ndarray]]],
    kinds: int,
    steps: int,
) -> list[Activity]:
    """`spikes` gives, for each frame of a run and each kind, those of all the probes in a row."""
    graph = model.network.graph
    probes = tuple(node.name for node in graph.nodes if isinstance(node, Counter | Pool))
    peak = max(model.network.levels, *(int(graph.values[name].peak.max()) for name in probes)) + 1
    narrow = np.min_scalar_type(peak * math.ceil(steps / model.network.levels) * RUN)
    cells = sum(graph.values[name].size for name in probes)

    def tally(run: Sequence[np.ndarray]) -> tuple[int, np.ndarray]:
        """A run's sums, in the narrowest type, which is the fastest."""
        sums = np.zeros((kinds, cells), narrow)
        for each in spikes(run, probes):
            for total, counts in zip(sums, each, strict=True):
                total += counts
        return len(run), sums

    count, totals = 0, np.zeros((kinds, cells), np.int64)
    threads = thread_count() if model.reentrant() else 1
    for length, sums in parallel_map(tally, batched(frames, RUN), threads):
        count += length
        totals += sums
    if not count:
        raise NeurodetError("there are no images to count spikes on")
    return [Activity(_by_node(graph, probes, total / count), count) for total in totals]


def _by_node(
    graph: Graph[IntegerNode], probes: tuple[str, ...], flat: np.ndarray
) -> dict[str, np.ndarray]:
    """Cut the probes' values apart, and pass them through the nodes that are only wiring."""
    ends = np.cumsum([graph.values[name].size for name in probes])
    probed, nothing = dict(zip(probes, np.split(flat, ends[:-1]), strict=True)), np.zeros(0)

    def sent(node: IntegerNode, sources: list[np.ndarray]) -> np.ndarray:
        match node:
            case Conv() | Add() | Attention():
                return nothing
            case Spike() | Staircase() | MaxPool() | AvgPool():
                return probed[node.name].reshape(graph.values[node.name].channels_last)
            case Upsample():
                return sources[0].repeat(2, 0).repeat(2, 1)
            case Concat():
                return np.concatenate(sources, 2)
            case Slice():
                return sources[0].take(node.channels, axis=2)
            case _:
                unhandled(node, "the count of spikes")

    return {name: found for name, found in graph.trace(nothing, sent).items() if found.size}
