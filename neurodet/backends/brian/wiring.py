"""Which neuron reaches which, as explicit lists. Neurons are numbered by row, column, channel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurodet.backends.base import Job
from neurodet.errors import unhandled
from neurodet.graph.nodes import (
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    MaxPool,
    Pool,
    Slice,
    Spike,
    Staircase,
    Upsample,
    Weighted,
)


@dataclass(frozen=True)
class Projection:
    source: str
    pre: np.ndarray
    post: np.ndarray
    """Positions among the neurons that were asked for."""
    weight: np.ndarray


def projections(job: Job, node: Weighted | Pool, neurons: np.ndarray) -> list[Projection]:
    """The synapses onto some of a node's outputs, from the neurons and pools that it reads.

    Attention needs all its inputs, so its synapses lead to a list of those, source after source.
    """
    found, start = list[Projection](), 0
    for i, source in enumerate(node.sources):
        value = job.graph.values[source]
        match node:
            case Conv() | MaxPool() | AvgPool():
                synapses = _windows(job, node, neurons)
            case Add():
                y, x, c = np.unravel_index(neurons, value.channels_last)
                synapses = np.array(
                    [y, x, c, np.arange(len(c)), job.network.weights[node.layer][c, i, 0, 0]]
                )
            case Attention():
                every = np.arange(value.size)
                synapses = np.array(
                    [*np.unravel_index(every, value.channels_last), start + every, every * 0 + 1]
                )
                start += value.size
            case _:
                unhandled(node, "Brian2")
        found += _origins(job, source, synapses)
    return found


def _windows(job: Job, node: Conv | Pool, neurons: np.ndarray) -> np.ndarray:
    """Rows of each synapse's input row, column and channel, its neuron's position, its weight."""
    channels, _, width = job.graph.values[node.name].shape
    inputs, rows, columns = job.graph.values[node.source].shape
    place, channel = np.divmod(neurons.astype(np.int32), channels)
    if isinstance(node, Conv):
        kernels, groups = job.network.weights[node.layer][channel], node.groups
    else:
        kernels, groups = np.ones((len(neurons), 1, *node.window.kernel), np.int8), channels
    post, member, dy, dx = (index.astype(np.int32) for index in np.nonzero(kernels))
    down, across = node.window.axes
    y = (place // width * down.stride - down.before)[post] + dy * down.dilation
    x = (place % width * across.stride - across.before)[post] + dx * across.dilation
    group = channel[post] // (channels // groups)
    c = group * (inputs // groups) + member
    inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
    return np.array([y, x, c, post, kernels[kernels != 0]])[:, inside]


def _origins(job: Job, name: str, synapses: np.ndarray) -> Iterator[Projection]:
    """Follow synapses back through concats, slices and upsampling, which have no neurons."""
    graph, (y, x, c, post, weight) = job.graph, synapses
    match node := graph.by_name.get(name):
        case Upsample():
            yield from _origins(job, node.source, np.array([y // 2, x // 2, c, post, weight]))
        case Concat():
            for source in node.sources:
                own = (c >= 0) & (c < graph.values[source].channels)
                yield from _origins(job, source, np.array([y, x, c, post, weight])[:, own])
                c = c - graph.values[source].channels
        case Slice():
            yield from _origins(
                job, node.source, np.array([y, x, np.take(node.channels, c), post, weight])
            )
        case None | Conv() | Add() | Attention() | Spike() | Staircase() | MaxPool() | AvgPool():
            channels, _, width = graph.values[name].shape
            if len(post):
                yield Projection(name, (y * width + x) * channels + c, post, weight)
        case _:
            unhandled(node, "Brian2")
