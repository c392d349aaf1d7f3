"""Which neuron reaches which, as explicit lists. Neurons are numbered by row, column, channel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurodet.backends.base import Job
from neurodet.graph.nodes import Concat, Conv, Pool, Upsample


@dataclass(frozen=True)
class Projection:
    source: str
    pre: np.ndarray
    post: np.ndarray
    """Positions among the neurons that were asked for."""
    weight: np.ndarray


def projections(job: Job, node: Conv | Pool, neurons: np.ndarray) -> list[Projection]:
    """The synapses onto some of a node's neurons, from the convs and pools that it reads."""
    channels, _, width = job.shapes[node.name]
    inputs, rows, columns = job.shapes[node.sources[0]]
    place, channel = np.divmod(neurons.astype(np.int32), channels)
    if isinstance(node, Conv):
        kernels = job.network.weight(node)[channel]
    else:
        kernels = np.ones((len(neurons), 1, node.kernel, node.kernel), np.int8)
    post, c, dy, dx = (index.astype(np.int32) for index in np.nonzero(kernels))
    y = (place // width * node.stride - node.padding)[post] + dy
    x = (place % width * node.stride - node.padding)[post] + dx
    inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
    c = c if isinstance(node, Conv) else channel[post]
    synapses = np.array([y, x, c, post, kernels[kernels != 0]])[:, inside]
    return list(_origins(job, node.sources[0], synapses))


def _origins(job: Job, name: str, synapses: np.ndarray) -> Iterator[Projection]:
    """Follow synapses back through concats and upsampling, which have no neurons."""
    node, (y, x, c, post, weight) = job.graph.by_name.get(name), synapses
    if isinstance(node, Upsample):
        yield from _origins(job, node.sources[0], np.array([y // 2, x // 2, c, post, weight]))
    elif isinstance(node, Concat):
        for source in node.sources:
            own = (c >= 0) & (c < job.shapes[source][0])
            yield from _origins(job, source, np.array([y, x, c, post, weight])[:, own])
            c = c - job.shapes[source][0]
    elif len(post):
        channels, _, width = job.shapes[name]
        yield Projection(name, (y * width + x) * channels + c, post, weight)
