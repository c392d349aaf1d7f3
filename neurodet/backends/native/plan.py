"""Laying out a part of a network for the kernels.

Activations are planes of 16 channels, [height, width, 16], with a border of zeros. All planes of
one grid size share a geometry, so a concat is only a list of planes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodet.backends.native import kernels
from neurodet.backends.native.simd import BLOCK, BLOCKS, PIXELS, TARGET
from neurodet.backends.parts import Part
from neurodet.graph.network import PLAIN_SUM
from neurodet.graph.nodes import IMAGE, Concat, Conv, Pool, Upsample

NEURONS = {"graded": kernels.GRADED, "exact": kernels.EXACT, "rate": kernels.RATE}
ITEM_TILES, ITEM_TAPS = 24, 4096
"""The least that a thread takes on at a time. That many tiles' potentials stay in its cache."""


@dataclass(frozen=True)
class Grid:
    height: int
    width: int
    border: int
    depth: int = BLOCK

    @property
    def pitch(self) -> int:
        return (self.width + 2 * self.border) * self.depth

    @property
    def plane(self) -> int:
        return (self.height + 2 * self.border) * self.pitch

    def offsets(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (rows[:, None] * self.pitch + columns * self.depth).ravel()

    def window(self, node: Conv | Pool) -> np.ndarray:
        sides = np.arange(node.kernel) - node.padding
        return self.offsets(sides, sides)


@dataclass(frozen=True)
class Span:
    """Consecutive planes that hold some channels."""

    offset: int
    channels: int
    grid: Grid

    @property
    def blocks(self) -> int:
        return -(-self.channels // BLOCK)


class Plan:
    """The operations and constants of a part, and where its values lie. Threads can share one."""

    def __init__(self, part: Part) -> None:
        self.part, self.network = part, part.job.network
        self.mode = NEURONS[part.job.schedule.name]
        self.spike_size = self.state_size = 0
        self.spans: dict[str, list[Span]] = {}
        self.totals: dict[str, int] = {}
        """Where each head's sums lie in the state, as [block, pixel, 16]."""
        self._ops: list[dict[str, int]] = []
        self._constants: list[np.ndarray] = []
        self._tables: dict[Any, int] = {}
        self._tallied: set[Span] = set()

        for name in part.inputs:
            self.spans[name] = [self._allocate(name, part.shape(name)[0])]
        for node in part.nodes:
            if isinstance(node, Conv):
                self._conv(node)
            elif isinstance(node, Concat):
                self.spans[node.name] = [s for source in node.sources for s in self.spans[source]]
            elif node.name not in self.spans:
                self.spans[node.name] = [self._route(node, s) for s in self.spans[node.sources[0]]]
        rows = [
            tuple(op.get(field, 0) for field in kernels.OPERATION.names or ()) for op in self._ops
        ]
        self.ops = np.array(rows, kernels.OPERATION)
        self.constants = aligned(sum(map(len, self._constants)), np.int32)
        np.concatenate(self._constants, out=self.constants)
        self._constants.clear()

    def _conv(self, conv: Conv) -> None:
        graph, sources = self.network.graph, self.spans[conv.sources[0]]
        grid, still = sources[0].grid, conv.sources[0] == IMAGE
        # The largest current only decides a pool where it is the same throughout the frame.
        pools = graph.max_pooled(conv.name) and (still or self.mode == kernels.GRADED)
        pools &= conv.name not in self.part.outputs
        name = graph.readers[conv.name][0].name if pools else conv.name
        out = self._allocate(name, 0 if conv.is_head else conv.channels)
        self.spans[name] = [out]
        taps, weights = self._synapses(conv, sources)
        shifts = np.arange(1 + pools) * conv.stride
        op = {
            "kind": kernels.HEAD if conv.is_head else self.mode,
            "still": still,
            "burst": max(1, self._burst(conv)),
            "weights": self._constant(weights),
            "shifts": self._constant(grid.offsets(shifts, shifts)),
            "shift_count": len(shifts) ** 2,
        }
        if conv.is_head:
            self.totals[name], nothing = self.state_size, self._constant(np.zeros(conv.channels))
            op |= {"gain": 1, "start": nothing, "bias": nothing}
        else:
            op |= self._neurons(conv)
        slots = {kernels.GRADED: 0, kernels.HEAD: 1, kernels.RATE: 1 + still, kernels.EXACT: 2}
        out = Span(out.offset, conv.channels, out.grid)
        self._add(op, grid, conv.stride * (1 + pools), taps, out, slots[op["kind"]])

    def _burst(self, conv: Conv) -> int:
        """How many pairs of a layer's products fit AVX2's 16-bit sums."""
        largest = int(self.network.peaks[conv.sources[0]].max()) + 1  # a pool may catch up by one
        return (2**15 - 1) // (2 * 128 * largest)

    def _neurons(self, conv: Conv) -> dict[str, int]:
        layer, levels = self.network.neurons[conv.name], self.network.levels
        threshold, start, gain = layer.threshold, layer.bias + layer.threshold // 2, levels
        if self.mode == kernels.RATE:
            threshold, start = levels * threshold, levels * threshold // 2
            gain = 1 if IMAGE in conv.sources else levels
        spare = (0, -conv.channels % BLOCK)
        return {
            "gain": gain,
            "start": self._constant(np.pad(start, spare)),
            "bias": self._constant(np.pad(layer.bias, spare)),
            "threshold": self._constant(np.pad(threshold, spare, constant_values=1)),
        }

    def _synapses(self, conv: Conv, sources: list[Span]) -> tuple[np.ndarray, np.ndarray]:
        """The offset of each group of 4 input bytes, and the weights as [block, tap, 16] quads."""
        weight = self.network.weight(conv).transpose(0, 2, 3, 1)
        grid, window = sources[0].grid, sources[0].grid.window(conv)
        if conv.sources[0] == IMAGE:  # a kernel row's pixels are consecutive bytes
            pieces = [weight.reshape(conv.channels, conv.kernel, -1)]
            window = window[:: conv.kernel]
        else:
            ends = np.cumsum([span.channels for span in sources])
            pieces = np.split(weight.reshape(conv.channels, len(window), -1), ends[:-1], 2)
        taps, quads = [], []
        for span, piece in zip(sources, pieces, strict=True):
            piece = np.pad(piece, ((0, -conv.channels % BLOCK), (0, 0), (0, -piece.shape[2] % 4)))
            byte = np.arange(0, piece.shape[2], 4)
            if conv.sources[0] != IMAGE:
                byte = byte // BLOCK * grid.plane + byte % BLOCK
            taps.append((span.offset + window[:, None] + byte).ravel())
            quads.append(np.ascontiguousarray(piece).view(np.int32).reshape(len(piece), -1))
        offsets, packed = np.concatenate(taps), np.concatenate(quads, 1)
        if not (TARGET.vnni or self._burst(conv)):
            # Even one pair of products can overflow, so neighbours go in separate taps.
            offsets = np.tile(offsets, 2)
            packed = np.concatenate([packed & 0x00FF00FF, packed & ~0x00FF00FF], 1)
        order = np.argsort(offsets, kind="stable")
        return offsets[order], packed[:, order].reshape(-1, BLOCK, len(order)).transpose(0, 2, 1)

    def _route(self, node: Pool | Upsample, source: Span) -> Span:
        out, grid = self._allocate(node.name, source.channels), source.grid
        op = {"kind": kernels.POOL, "source_plane": grid.plane}
        if isinstance(node, Upsample):
            self._add(op, grid, 0.5, np.array([source.offset]), out, slots=0)
            return out
        op["gain"] = self.network.gains[node.name] if node.kind == "avg" else 0
        slots = 0
        if self.mode != kernels.GRADED and (node.kind, node.kernel) == ("max", 2):
            op["kind"], slots = kernels.RACE, 4
        elif self.mode != kernels.GRADED and op["gain"] != PLAIN_SUM:
            op["kind"], slots = kernels.RISE, 1
            if source not in self._tallied:
                self._tallied.add(source)
                self._add({"kind": kernels.TALLY}, grid, 1, np.zeros(1), source, slots=1)
        taps = source.offset + grid.window(node)
        self._add(op, grid, node.stride, taps, out, slots)
        return out

    def _add(
        self, op: dict[str, int], grid: Grid, stride: float, taps: np.ndarray, out: Span, slots: int
    ) -> None:
        """Finish an operation that reads `grid` and keeps `slots` values for each output."""
        tiles, groups = tile_count(out.grid), -(-out.blocks // BLOCKS)
        steps = self.part.job.schedule.steps
        run = max(ITEM_TILES, ITEM_TAPS // (steps * (8 + len(taps) * op.get("shift_count", 1))))
        run = -(-tiles // max(-(-tiles // run), -(-4 // groups)))
        first = self._ops[-1]["last"] if self._ops else 0
        op |= {"first": first, "last": first + groups * -(-tiles // run), "run": run}
        op |= {"tiles": tiles, "blocks": out.blocks, "out": out.offset, "plane": out.grid.plane}
        op |= {"reads": self._places(grid, stride, out.grid), "steps": steps}
        op |= {"writes": self._places(out.grid, 1, out.grid)}
        op |= {"taps": self._constant(taps), "tap_count": len(taps), "state": self.state_size}
        self.state_size += slots * out.blocks * tiles * PIXELS * BLOCK
        self._ops.append(op)

    def _places(self, grid: Grid, stride: float, out: Grid) -> int:
        """A table of where each pixel of `out` lies in `grid`. The last one fills its tile."""
        key = grid, stride, out.height, out.width
        if key not in self._tables:
            rows, columns = ((np.arange(n) * stride).astype(int) + grid.border for n in key[2:])
            places = grid.offsets(rows, columns)
            self._tables[key] = self._constant(np.pad(places, (0, -len(places) % PIXELS), "edge"))
        return self._tables[key]

    def _allocate(self, name: str, channels: int) -> Span:
        size = self.part.shape(name)[1:]
        border = max(
            node.padding if isinstance(node, Conv | Pool) else 0
            for node in self.part.nodes
            if self.part.shape(node.sources[0])[1:] == size or node is self.part.nodes[0]
        )
        span = Span(self.spike_size, channels, Grid(*size, border, 3 if name == IMAGE else BLOCK))
        self.spike_size += (span.blocks * span.grid.plane + 127) // 64 * 64
        return span

    def _constant(self, values: np.ndarray) -> int:
        start = sum(map(len, self._constants))
        self._constants.append(np.pad(values.astype(np.int32).ravel(), (0, -values.size % BLOCK)))
        return start


def tile_count(grid: Grid) -> int:
    return -(-grid.height * grid.width // PIXELS)


def aligned(size: int, dtype: type[np.generic]) -> np.ndarray:
    """Zeros that start on a cache line."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(dtype)
