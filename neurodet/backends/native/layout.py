"""Where values lie in the native engine's memory.

Activations are planes of 16 channels, [height, width, 16], with a border of zeros. All planes of
one grid size share a geometry, so a concat is only a list of planes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurodet.backends.native.simd import BLOCK, PIXELS
from neurodet.graph.window import Window

CACHE_LINE = 64


def chunks(count: int, size: int) -> int:
    """How many of this size it takes to hold so many."""
    return -(-count // size)


@dataclass(frozen=True)
class Grid:
    height: int
    width: int
    border: int
    depth: int = BLOCK
    """The bytes of a pixel: a block of channels, or the image's colours."""

    @property
    def pitch(self) -> int:
        return (self.width + 2 * self.border) * self.depth

    @property
    def plane(self) -> int:
        return (self.height + 2 * self.border) * self.pitch

    @property
    def tiles(self) -> int:
        return chunks(self.height * self.width, PIXELS)

    def offsets(
        self, rows: Sequence[int] | np.ndarray, columns: Sequence[int] | np.ndarray
    ) -> np.ndarray:
        return np.add.outer(np.multiply(rows, self.pitch), np.multiply(columns, self.depth)).ravel()

    def taps(self, window: Window) -> np.ndarray:
        return self.offsets(window.rows.taps, window.columns.taps)


@dataclass(frozen=True)
class Span:
    """Consecutive planes that hold some channels."""

    offset: int
    channels: int
    grid: Grid

    @property
    def blocks(self) -> int:
        return chunks(self.channels, BLOCK)

    @property
    def size(self) -> int:
        """In whole cache lines, with one to spare, because a tap reads four bytes at a time."""
        return (chunks(self.blocks * self.grid.plane, CACHE_LINE) + 1) * CACHE_LINE


class Constants:
    """Tables and weights, gathered for one int32 array."""

    def __init__(self) -> None:
        self.pieces: list[np.ndarray] = []
        self.size = 0

    def add(self, values: np.ndarray, filler: int = 0) -> int:
        """Where these will start. They are filled up to whole blocks."""
        start, flat = self.size, values.astype(np.int32).ravel()
        self.pieces += [flat, np.full(-len(flat) % BLOCK, filler, np.int32)]
        self.size += chunks(len(flat), BLOCK) * BLOCK
        return start

    def joined(self) -> np.ndarray:
        joined = np.concatenate(self.pieces, out=aligned(self.size, np.int32))
        self.pieces.clear()
        return joined


def aligned(size: int, dtype: type[np.generic]) -> np.ndarray:
    """Zeros that start on a cache line."""
    length = size * np.dtype(dtype).itemsize
    raw = np.zeros(length + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + length].view(dtype)
