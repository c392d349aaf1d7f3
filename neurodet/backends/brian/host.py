"""What no synapse computes, written apart from the engines: a largest count, and attention."""

from collections.abc import Callable, Sequence

import numpy as np

from neurodet.backends.base import Job
from neurodet.backends.brian.wiring import Projection
from neurodet.graph.nodes import Attention
from neurodet.integer.attention import SHARES, VALUE_GAIN

Counts = Callable[[Projection], np.ndarray]


def largest_counts(neurons: int, wiring: Sequence[Projection], counts: Counts) -> np.ndarray:
    largest = np.full(neurons, -np.inf)
    for projection in wiring:
        np.maximum.at(largest, projection.post, counts(projection))
    return largest


def attention_current(
    job: Job, node: Attention, wiring: Sequence[Projection], counts: Counts
) -> np.ndarray:
    """Every neuron's current, place by place in whole numbers."""
    values = [job.graph.values[source] for source in node.sources]
    ends = np.cumsum([value.size for value in values])
    inputs = np.zeros(ends[-1], np.int64)
    for projection in wiring:
        inputs[projection.post] = counts(projection)
    places = values[0].size // values[0].channels
    queries, keys, contents = (
        x.reshape(places, node.heads, -1) for x in np.split(inputs, ends[:-1])
    )
    weighted_keys = keys * job.network.weights[node.layer].reshape(node.heads, -1)
    table, currents = SHARES.astype(np.int64), []
    for query in queries:
        scores = (weighted_keys * query).sum(2, keepdims=True)
        shares = table[np.minimum((scores.max(0) - scores) // node.divisor, len(table) - 1)]
        currents.append(VALUE_GAIN * (shares * contents).sum(0) // shares.sum(0))
    return np.ravel(currents)
