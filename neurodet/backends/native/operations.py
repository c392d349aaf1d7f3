"""The table that the plan writes and the kernels interpret.

An operation works on tiles of output pixels. It finds each pixel's place in its input and output
in tables, and adds the offsets of its taps, so strides, padding, upsampling and concats are all
just different tables.
"""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Kind(IntEnum):
    COUNTS = 0
    """A layer that computes its counts in one step."""
    CODED = 1
    """One that steps through `exact` or `binary`."""
    RATE = 2
    HEAD = 3
    POOL = 4
    """A pool without state, or an upsampling, which is a pool with one tap."""
    TALLY = 5
    """Running counts of some spikes."""
    RISE = 6
    """A pool that sends the rise of its value on those."""
    RACE = 7
    """A 2x2 max-pool that keeps its own running counts."""


@dataclass
class Operation:
    """Tables, weights and per-channel values are given by where they start in `constants`."""

    kind: Kind

    # The input
    reads: int = 0
    """The table of each output pixel's place in the input."""
    taps: int = 0
    tap_count: int = 0
    tap_stride: int = 0
    """From one block's taps to the next's, unless they share them."""
    carry: int = 1
    """What a running sum is multiplied by before each step."""
    source_plane: int = 0
    """For a pool, the distance between two blocks of its input."""

    # A layer
    weights: int = 0
    lanewise: bool = False
    """Whether each channel reads only its own lane."""
    burst: int = 1
    """How many taps AVX2 can add up within 16 bits."""
    shifts: int = 0
    shift_count: int = 1
    """The offsets at which it takes the largest current: four of them make a max-pool."""
    reads_pixels: bool = False
    start: int = 0
    """What a potential holds besides a frame's current."""
    bias: int = 0
    """What is added in every step: the bias of `rate`, and what undoes the inputs' zeros."""
    drive_gain: int = 1
    """What `rate` multiplies the current by."""
    threshold: int = 0
    levels: int = 0
    """How many thresholds a potential can pass."""
    table: int = -1
    """A staircase's bytes, as [channel, thresholds passed]."""

    # A pool
    averages: bool = False
    pool_gain: int = 0

    # The output, in `spikes` or `tallies`
    writes: int = 0
    """The table of each output pixel's place in a plane."""
    out: int = 0
    zero: int = 0
    """The byte that stands for a count of 0."""
    plane: int = 0
    blocks: int = 0
    tiles: int = 0
    state: int = 0
    frame_steps: int = 1

    # The sharing among threads
    first_ticket: int = 0
    last_ticket: int = 0
    item_tiles: int = 0
    """A ticket is for an item: this many tiles of `BLOCKS` blocks."""


RECORD = np.dtype([(field.name, np.int64) for field in fields(Operation)])


class Memory(NamedTuple):
    constants: np.ndarray
    spikes: np.ndarray
    """uint8 [steps, size]: every node's output in each step of a chunk."""
    tallies: np.ndarray
    """uint16, laid out like `spikes`."""
    state: np.ndarray
    """int32. An operation's share is [slot, block, tile, pixel, 16]."""
