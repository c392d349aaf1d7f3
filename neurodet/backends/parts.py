"""Cutting a network into parts that exchange nothing but pixels and spikes."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from neurodet.backends.base import Job
from neurodet.graph.nodes import IMAGE, Concat, Node, Shape, channels_last
from neurodet.graph.schedule import Schedule, delays

NEURON_MACS = 100
"""Fetching and storing a potential takes about as long as this many multiply-accumulates."""


@dataclass(frozen=True)
class Part:
    job: Job
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    delayed: dict[str, tuple[str, int]]
    """Concats read early branches under these names, each a source and the steps that it waits."""

    def shape(self, name: str) -> Shape:
        return self.job.shapes[self.delayed[name][0] if name in self.delayed else name]

    def port_shape(self, name: str) -> Shape:
        return channels_last(self.shape(name))


def whole(job: Job) -> Part:
    return split(job, 1)[0]


def prefix(job: Job, last: str) -> Part:
    """The nodes up to `last`, computing its counts in one step."""
    names = list(job.graph.by_name)
    graded = replace(job, schedule=Schedule("graded", 1))
    return _part(graded, set(names[: names.index(last) + 1]), [IMAGE], [last])


def split(job: Job, count: int | None) -> list[Part]:
    """`count` runs of layers with about equal work, or else one part for each layer.

    Pools, upsampling and concats are computed by each part that reads them, so that what travels
    is binary. Only a max-pool that is a layer's sole reader stays with it, and shrinks its output.
    """
    graph, work = job.graph, _work(job)
    middles = np.cumsum(list(work.values())) - np.array(list(work.values())) / 2
    groups = np.arange(len(work)) if count is None else middles * count // sum(work.values())
    if count and count > 1:
        groups[0], groups[-1] = 0, count - 1
    home = dict(zip(work, groups.tolist(), strict=True))
    home |= {graph.readers[name][0].name: home[name] for name in work if graph.max_pooled(name)}

    members = [{name for name in home if home[name] == g} for g in sorted(set(home.values()))]
    for names in members:
        for node in reversed(graph.nodes):
            if node.name in names:
                names |= {source for source in node.sources if source not in (*home, IMAGE)}
    needs = [{s for name in names for s in graph[name].sources} - names for names in members]
    wanted, parts = set(job.outputs).union(*needs), []
    for names, inputs in zip(members, needs, strict=True):
        parts.append(_part(job, names, inputs, names & wanted))
        wanted -= names
    return parts


def _work(job: Job) -> dict[str, int]:
    """What a step of each layer takes, in multiply-accumulates."""
    work = job.graph.macs(job.height, job.width)
    for name in work if job.schedule.name != "graded" else ():
        neurons = math.prod(job.shapes[name])
        if IMAGE in job.graph[name].sources:  # its current is computed once, and pooled first
            work[name] //= job.schedule.steps
            neurons //= 4 if job.graph.max_pooled(name) else 1
        work[name] += NEURON_MACS * neurons
    return work


def _part(job: Job, names: set[str], inputs: Collection[str], outputs: Collection[str]) -> Part:
    waits = delays(job.graph, job.graph.depths) if job.schedule.name == "exact" else {}
    delayed = {}

    def aligned(source: str, reader: str) -> str:
        if frames := waits.get((source, reader)):
            delayed[f"{source}+{frames}"] = source, frames * job.schedule.steps
        return f"{source}+{frames}" if frames else source

    nodes = tuple(
        replace(node, sources=tuple(aligned(source, node.name) for source in node.sources))
        if isinstance(node, Concat)
        else node
        for node in job.graph.nodes
        if node.name in names
    )
    return Part(job, nodes, tuple(sorted(inputs)), tuple(sorted(outputs)), delayed)
