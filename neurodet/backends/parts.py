"""Cutting a network into parts that exchange nothing but pixels and spikes."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from neurodet.backends.base import Job
from neurodet.graph.inference import Value
from neurodet.graph.nodes import IMAGE, IntegerNode, MaxPool, Weighted
from neurodet.integer.schedules import COUNTS

NEURON_MACS = 100
"""Fetching and storing a potential takes about as long as this many multiply-accumulates."""


@dataclass(frozen=True)
class Delay:
    source: str
    steps: int


@dataclass(frozen=True)
class Part:
    job: Job
    nodes: tuple[IntegerNode, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    delays: dict[str, Delay]
    """A node reads its early branches under these names, so that its inputs are of one frame."""

    def value(self, name: str) -> Value:
        return self.job.graph.values[self.delays[name].source if name in self.delays else name]


def whole(job: Job) -> Part:
    return _part(job, set(job.graph.by_name), [IMAGE], set(job.outputs))


def prefix(job: Job, last: str) -> Part:
    """The nodes up to `last`, computing its counts in one step."""
    names = list(job.graph.by_name)
    members = set(names[: names.index(last) + 1])
    return _part(replace(job, schedule=COUNTS), members, [IMAGE], [last])


def split(job: Job, count: int | None) -> list[Part]:
    """`count` runs of layers with about equal work, or else one part for each layer.

    Pools, upsampling, slices and concats are computed by each part that reads them, so that what
    travels is binary. Only a max-pool that is a layer's sole reader stays with it.
    """
    graph, runs = job.graph, _runs(job, count)
    placed = {IMAGE}.union(*runs)
    for names in runs:
        for node in reversed(graph.nodes):
            if node.name in names:
                names |= set(node.sources) - placed
    needs = [{s for name in names for s in graph[name].sources} - names for names in runs]
    wanted, parts = set(job.outputs).union(*needs), []
    for names, inputs in zip(runs, needs, strict=True):
        parts.append(_part(job, names, inputs, names & wanted))
        wanted -= names
    return parts


def _runs(job: Job, count: int | None) -> list[set[str]]:
    """The names of the nodes that belong to one part alone, for each part."""
    layers = [_layer(job, conv) for conv in job.graph.weighted]
    work = np.array([_work(job, nodes) for nodes in layers])
    homes = np.arange(len(layers))
    if count:
        homes = (work.cumsum() - work / 2) * count // work.sum()
        homes[0], homes[-1] = 0, count - 1
    runs: dict[int, set[str]] = {}
    for home, nodes in zip(homes.tolist(), layers, strict=True):
        runs.setdefault(home, set()).update(node.name for node in nodes)
    return list(runs.values())


def _layer(job: Job, conv: Weighted) -> list[IntegerNode]:
    """A conv, its neuron if it has one, and the max-pool that alone reads that."""
    nodes = [conv, *job.graph.readers[conv.name]]
    match job.graph.readers[nodes[-1].name]:
        case [MaxPool() as pool]:
            nodes.append(pool)
    return nodes


def _work(job: Job, layer: list[IntegerNode]) -> int:
    """What a step of a layer takes, in multiply-accumulates."""
    conv, graph, steps = layer[0], job.graph, job.schedule.steps
    macs, neurons = graph.macs[conv.layer], graph.values[conv.name].size
    if job.schedule == COUNTS:  # which keeps no potentials
        return macs
    if conv.source == IMAGE:  # its current is computed once, and pooled first
        macs, neurons = macs // steps, graph.values[layer[-1].name].size
    return macs + NEURON_MACS * neurons


def _part(job: Job, names: set[str], inputs: Collection[str], outputs: Collection[str]) -> Part:
    values, schedule, delays = job.graph.values, job.schedule, {}

    def aligned(node: IntegerNode) -> IntegerNode:
        latest, sources = max(values[source].depth for source in node.sources), []
        for source in node.sources:
            frames = schedule.lag * (latest - values[source].depth)
            sources.append(f"{source}+{frames}" if frames else source)
            if frames:
                delays[sources[-1]] = Delay(source, frames * schedule.steps)
        return node if tuple(sources) == node.sources else replace(node, sources=tuple(sources))

    nodes = tuple(aligned(node) for node in job.graph.nodes if node.name in names)
    return Part(job, nodes, tuple(sorted(inputs)), tuple(sorted(outputs)), delays)
