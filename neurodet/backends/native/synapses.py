"""Packing a convolution for the dot product, in which a tap is four neighbouring input bytes."""

from dataclasses import dataclass

import numpy as np

from neurodet.backends.native.layout import Span
from neurodet.backends.native.simd import BLOCK, TARGET
from neurodet.graph.window import Window

QUAD = 4
EVEN_BYTES = 0x00FF00FF


@dataclass(frozen=True)
class Synapses:
    taps: np.ndarray
    """The offset of each tap in the input, rising."""
    weights: np.ndarray
    """int32 [block, tap, 16]: each is the four int8 weights of one channel at one tap."""
    burst: int


def pack(weight: np.ndarray, window: Window, sources: list[Span], peak: int) -> Synapses:
    """For weights [channels, inputs, height, width], on inputs of at most `peak`."""
    starts, distances = _addresses(window, sources)
    # A concat may hold the same planes twice, and then each time gets taps of its own.
    source = np.arange(len(sources)).repeat([span.channels * window.area for span in sources])
    keys, tap = np.unique(
        (starts + distances // QUAD * QUAD) * len(sources) + source, return_inverse=True
    )
    taps = keys // len(sources)
    channels, fan_in = len(weight), weight[0].size
    filters = np.zeros((channels + -channels % BLOCK, fan_in + 1), np.int8)
    filters[:channels, :fan_in] = weight.reshape(channels, fan_in)
    order = np.full((len(taps), QUAD), fan_in)  # a byte that has no weight gets the last, a zero
    order[tap, distances % QUAD] = np.arange(fan_in)
    quads = filters.take(order.ravel(), axis=1).view(np.int32)

    burst = (2**15 - 1) // (2 * 128 * peak)
    if not (TARGET.vnni or burst):
        # Even one pair of products can overflow, so neighbours go in separate taps.
        taps = taps.repeat(2)
        quads = np.stack([quads & EVEN_BYTES, quads & ~EVEN_BYTES], axis=2)
    by_block = quads.reshape(-1, BLOCK, len(taps)).transpose(0, 2, 1)
    return Synapses(taps, by_block, max(1, burst))


def _addresses(window: Window, sources: list[Span]) -> tuple[np.ndarray, np.ndarray]:
    """For each weight of a filter: where a run of bytes starts, and its input's place in it."""
    grid = sources[0].grid
    planes = np.concatenate(
        [s.offset + np.arange(s.channels) // BLOCK * grid.plane for s in sources]
    )
    lanes = np.concatenate([np.arange(span.channels) % BLOCK for span in sources])
    # A run is a row of the window, so the image's narrow pixels share taps with their neighbours.
    first = window.columns.taps[0]
    rows = grid.offsets(window.rows.taps, [first])
    columns = grid.offsets([0], np.subtract(window.columns.taps, first))
    starts = planes[:, None, None] + rows[:, None]
    distances = lanes[:, None, None] + columns
    starts, distances = np.broadcast_arrays(starts, distances)
    return starts.ravel(), distances.ravel()
