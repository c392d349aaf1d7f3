"""Where values lie in the native engine's memory.

Activations are planes of 16 channels, [height, width, 16], with a border of zeros. All planes of
one grid size share a geometry, so concats and slices are only lists of planes and channels.
"""

from collections.abc import Callable, Sequence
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
    zero: int = 0
    """Signed counts are stored this much higher. It fills the border too."""

    @property
    def blocks(self) -> int:
        return chunks(self.channels, BLOCK)

    @property
    def size(self) -> int:
        """In whole cache lines, with one to spare, because a tap reads four bytes at a time."""
        return (chunks(self.blocks * self.grid.plane, CACHE_LINE) + 1) * CACHE_LINE


@dataclass(frozen=True, eq=False)
class Placed:
    """Where a node's output lies."""

    spans: tuple[Span, ...]
    picks: np.ndarray | None = None
    """Which of the spans' channels it has, unless that is all of them in order."""

    @classmethod
    def joining(cls, parts: Sequence[Placed]) -> Placed:
        spans = tuple(span for part in parts for span in part.spans)
        if all(part.picks is None for part in parts):
            return cls(spans)
        starts = np.cumsum([0, *(sum(span.channels for span in part.spans) for part in parts)])
        return cls(
            spans, np.concatenate([p.channels + n for p, n in zip(parts, starts, strict=False)])
        )

    @property
    def grid(self) -> Grid:
        return self.spans[0].grid

    @property
    def channels(self) -> np.ndarray:
        return np.arange(sum(s.channels for s in self.spans)) if self.picks is None else self.picks

    @property
    def planes(self) -> np.ndarray:
        """For each channel, as are `lanes` and `zeros`."""
        return self._each(lambda s: s.offset + np.arange(s.channels) // BLOCK * s.grid.plane)

    @property
    def lanes(self) -> np.ndarray:
        return self._each(lambda span: np.arange(span.channels) % BLOCK)

    @property
    def zeros(self) -> np.ndarray:
        return self._each(lambda span: np.full(span.channels, span.zero))

    def _each(self, values: Callable[[Span], np.ndarray]) -> np.ndarray:
        return np.concatenate([values(span) for span in self.spans])[self.channels]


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
