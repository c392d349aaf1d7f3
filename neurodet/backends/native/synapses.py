"""Packing a layer's weights for the dot products.

A tap is four neighbouring input bytes, which all 16 channels of a block weigh. Where each channel
reads only its own lane, as in a depthwise convolution or an add, a tap is 16 bytes, one for each.
"""

from dataclasses import dataclass, replace

import numpy as np

from neurodet.backends.native.layout import Placed
from neurodet.backends.native.simd import BLOCK, BLOCKS, TARGET
from neurodet.graph.window import Window

QUAD = 4
EVEN_BYTES = 0x00FF00FF
LARGEST_WEIGHT, LARGEST_WORD = 128, 2**15 - 1


@dataclass(frozen=True)
class Synapses:
    taps: np.ndarray
    """[1 or blocks, taps]: the offset of each tap in the input."""
    weights: np.ndarray
    """int32 [block, tap, 16]: each is the four int8 weights of one channel at one tap."""
    lanewise: bool = False
    burst: int = 1


def pack(weight: np.ndarray, window: Window, source: Placed, peak: int, grouped: bool) -> Synapses:
    """For weights [channels, inputs, height, width], on bytes of at most `peak`."""
    filters = np.pad(weight.reshape(len(weight), -1), ((0, -len(weight) % BLOCK), (0, 1)))
    if grouped and source.grid.depth == BLOCK:
        taps, cells = _by_tap(filters, window, source, BLOCK)
        channels = np.arange(len(filters))
        own = cells[channels, :, channels % BLOCK]
        if np.count_nonzero(own) == np.count_nonzero(filters):
            packed = _without_zeros(taps, own.view(np.uint8).astype(np.int32), blocks=1)
            return replace(packed, lanewise=True, burst=LARGEST_WORD // (LARGEST_WEIGHT * peak))

    taps, cells = _by_tap(filters, window, source, QUAD)
    quads = cells.view(np.int32)[..., 0]
    burst = LARGEST_WORD // (2 * LARGEST_WEIGHT * peak)
    if not (TARGET.vnni or burst):
        # Even one pair of products can overflow. Where it can, neighbours go in separate taps.
        pair_sums = np.add(cells[..., 0::2], cells[..., 1::2], dtype=np.int16)
        (risky,) = np.nonzero((np.abs(pair_sums) > LARGEST_WORD // peak).any((0, 2)))
        odd = quads[:, risky] & ~EVEN_BYTES
        quads[:, risky] &= EVEN_BYTES
        taps, quads = np.r_[taps, taps[risky]], np.c_[quads, odd]
    packed = (
        _without_zeros(taps, quads, BLOCKS) if grouped else Synapses(taps[None], _by_block(quads))
    )
    return replace(packed, burst=max(1, burst))


def _by_tap(
    filters: np.ndarray, window: Window, source: Placed, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The taps of `width` bytes, and the weights as [channel, tap, byte]. Filters end in a zero."""
    starts, distances = _addresses(window, source)
    # A concat or a slice may hold a channel several times, and then each time gets its own tap.
    repeats = _earlier_equals(source.planes + source.lanes).repeat(window.area)
    times = repeats.max() + 1
    keys, tap = np.unique(
        (starts + distances // width * width) * times + repeats, return_inverse=True
    )
    order = np.full((len(keys), width), len(starts))
    order[tap, distances % width] = np.arange(len(starts))
    return keys // times, filters.take(order, axis=1)


def _addresses(window: Window, source: Placed) -> tuple[np.ndarray, np.ndarray]:
    """For each weight of a filter: where a run of bytes starts, and its input's place in it."""
    # A run is a row of the window, so the image's narrow pixels share taps with their neighbours.
    grid, first = source.grid, window.columns.taps[0]
    rows = grid.offsets(window.rows.taps, [first])
    columns = grid.offsets([0], np.subtract(window.columns.taps, first))
    starts = source.planes[:, None, None] + rows[:, None]
    distances = source.lanes[:, None, None] + columns
    starts, distances = np.broadcast_arrays(starts, distances)
    return starts.ravel(), distances.ravel()


def _earlier_equals(values: np.ndarray) -> np.ndarray:
    """For each value, how many before it are the same."""
    order = np.argsort(values, kind="stable")
    ranks = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks[np.argsort(order)]


def _without_zeros(taps: np.ndarray, weights: np.ndarray, blocks: int) -> Synapses:
    """Give each run of so many blocks only the taps at which it has weights."""
    by_block = _by_block(weights)
    live = np.logical_or.reduceat(by_block.any(2), np.arange(0, len(by_block), blocks))
    kept = np.argsort(~live, axis=1, kind="stable")[:, : max(1, live.sum(1).max())]
    kept = kept.repeat(blocks, axis=0)[: len(by_block)]
    return Synapses(taps[kept], np.take_along_axis(by_block, kept[..., None], axis=1))


def _by_block(weights: np.ndarray) -> np.ndarray:
    return weights.reshape(-1, BLOCK, weights.shape[1]).transpose(0, 2, 1)
