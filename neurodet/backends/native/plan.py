"""From a part of a network to the table of operations that the kernels interpret."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from neurodet.backends.native import synapses
from neurodet.backends.native.layout import Constants, Grid, Span, chunks
from neurodet.backends.native.operations import RECORD, Kind, Operation
from neurodet.backends.native.simd import BLOCK, BLOCKS, PIXELS
from neurodet.backends.parts import Part
from neurodet.errors import unhandled
from neurodet.graph.fusion import Layer, fuse
from neurodet.graph.inference import pool_gain
from neurodet.graph.nodes import (
    IMAGE,
    PLAIN_SUM,
    AvgPool,
    Concat,
    Conv,
    MaxPool,
    Pool,
    Route,
    Spike,
    Upsample,
)
from neurodet.graph.window import HALVING
from neurodet.integer.schedules import COUNTS, Exact, Graded, Rate

ITEM_TILES, ITEM_TAPS = 24, 4096
"""The least that a thread takes on at a time. That many tiles' potentials stay in its cache."""
TILE_TAPS = 8
"""A tile's neurons take about as long as this many taps."""
LEAST_ITEMS = 4
SLOTS = {
    **dict.fromkeys((Kind.COUNTS, Kind.POOL), 0),
    **dict.fromkeys((Kind.HEAD, Kind.RATE, Kind.TALLY, Kind.RISE), 1),
    Kind.EXACT: 2,
    Kind.RACE: 4,
}
"""How many values of state each output keeps. In `rate`, a layer on pixels keeps one more."""

Stride = tuple[float, float]


class Plan:
    """The operations and constants of a part, and where its values lie. Threads can share one."""

    def __init__(self, part: Part) -> None:
        self.part, self.network, self.schedule = part, part.job.network, part.job.schedule
        self.spike_size = self.state_size = 0
        self.spans: dict[str, list[Span]] = {}
        self.totals: dict[str, int] = {}
        """Where each head's sums lie in the state, as [block, pixel, 16]."""
        self._operations: list[Operation] = []
        self._constants = Constants()
        self._tables: dict[tuple[Grid, Stride, int, int], int] = {}
        self._tallied: set[Span] = set()
        self._borders = _borders(part)

        for name in part.inputs:
            self.spans[name] = [self._allocate(name, part.value(name).channels)]
        for step in fuse(part.nodes, self._may_pool):
            self.spans[step.name] = self._lay_out(step)
        self.operations = np.array([tuple(vars(op).values()) for op in self._operations], RECORD)
        self.constants = self._constants.joined()

    def _may_pool(self, layer: Layer[Spike]) -> bool:
        """The largest current decides a pool only where it is the same throughout the frame."""
        steady = self.schedule == COUNTS or layer.conv.source == IMAGE
        return steady and layer.name not in self.part.outputs

    def _lay_out(self, step: Layer[Spike] | Route) -> list[Span]:
        sources = [span for source in step.sources for span in self.spans[source]]
        match step:
            case Layer():
                return [self._layer(step, sources)]
            case MaxPool() | AvgPool():
                return [self._pool(step, source) for source in sources]
            case Upsample():
                return [self._upsample(step, source) for source in sources]
            case Concat():
                return sources
            case _:
                unhandled(step, "the native engine")

    def _layer(self, layer: Layer[Spike], sources: list[Span]) -> Span:
        conv, grid = layer.conv, sources[0].grid
        op = self._neurons(conv, layer.neuron) if layer.neuron else self._head(conv)
        peak = int(self.part.value(conv.source).peak.max()) + 1  # a pool may catch up by one
        packed = synapses.pack(self.network.dense_weight(conv), conv.window, sources, peak)
        side = 2 if layer.pool else 1
        down, across = conv.window.stride
        shifts = grid.offsets(np.arange(side) * down, np.arange(side) * across)
        op.weights, op.burst = self._constants.add(packed.weights), packed.burst
        op.shifts, op.shift_count = self._constants.add(shifts), len(shifts)
        op.reads_pixels = conv.source == IMAGE
        # A head's sums are in the state, so it needs no planes.
        out = self._allocate(layer.name, conv.channels if layer.neuron else 0)
        out = replace(out, channels=conv.channels)
        self._append(op, grid, (side * down, side * across), packed.taps, out)
        return out

    def _head(self, conv: Conv) -> Operation:
        self.totals[conv.name] = self.state_size
        nothing = self._constants.add(np.zeros(conv.channels))
        return Operation(Kind.HEAD, start=nothing, bias=nothing)

    def _neurons(self, conv: Conv, spike: Spike) -> Operation:
        neurons, schedule = self.network.neurons[spike.layer], self.schedule
        threshold, start = neurons.threshold, neurons.bias + neurons.threshold // 2
        match schedule:
            case Graded():
                op = Operation(Kind.COUNTS, levels=spike.levels)
            case Exact():
                op = Operation(Kind.EXACT)
            case Rate():
                op = Operation(Kind.RATE, drive_gain=schedule.gain(self.part.value(conv.name)))
                op.bias = self._constants.add(neurons.bias)
                threshold = spike.levels * threshold
                start = threshold // 2
            case _:
                unhandled(schedule, "the native engine")
        op.start = self._constants.add(start)
        op.threshold = self._constants.add(threshold, filler=1)
        return op

    def _pool(self, pool: Pool, source: Span) -> Span:
        out, grid = self._allocate(pool.name, source.channels), source.grid
        op = Operation(Kind.POOL, source_plane=grid.plane)
        if isinstance(pool, AvgPool):
            op.averages, op.pool_gain = True, pool_gain(pool, self.part.value(pool.source))
        if self.schedule != COUNTS and op.pool_gain != PLAIN_SUM:  # a plain sum needs no memory
            op.kind = Kind.RACE if not op.averages and pool.window == HALVING else Kind.RISE
        if op.kind == Kind.RISE and source not in self._tallied:
            self._tallied.add(source)
            self._append(Operation(Kind.TALLY), grid, (1, 1), np.zeros(1), source)
        self._append(op, grid, pool.window.stride, source.offset + grid.taps(pool.window), out)
        return out

    def _upsample(self, node: Upsample, source: Span) -> Span:
        out = self._allocate(node.name, source.channels)
        op = Operation(Kind.POOL, source_plane=source.grid.plane)
        self._append(op, source.grid, (0.5, 0.5), np.array([source.offset]), out)
        return out

    def _append(
        self, op: Operation, grid: Grid, stride: Stride, taps: np.ndarray, out: Span
    ) -> None:
        """Finish an operation that reads `grid` and writes `out`."""
        op.reads = self._places(grid, stride, out.grid)
        op.taps, op.tap_count = self._constants.add(taps), len(taps)
        op.writes = self._places(out.grid, (1, 1), out.grid)
        op.out, op.plane = out.offset, out.grid.plane
        op.blocks, op.tiles = out.blocks, out.grid.tiles
        op.state, op.frame_steps = self.state_size, self.schedule.steps
        slots = SLOTS[op.kind] + (op.kind == Kind.RATE and op.reads_pixels)
        self.state_size += slots * op.blocks * op.tiles * PIXELS * BLOCK
        self._issue_tickets(op)
        self._operations.append(op)

    def _issue_tickets(self, op: Operation) -> None:
        groups = chunks(op.blocks, BLOCKS)
        taps_a_tile = op.frame_steps * (TILE_TAPS + op.tap_count * op.shift_count)
        worthwhile = max(ITEM_TILES, ITEM_TAPS // taps_a_tile)
        runs = max(chunks(op.tiles, worthwhile), chunks(LEAST_ITEMS, groups))
        op.item_tiles = chunks(op.tiles, runs)
        op.first_ticket = self._operations[-1].last_ticket if self._operations else 0
        op.last_ticket = op.first_ticket + groups * chunks(op.tiles, op.item_tiles)

    def _places(self, grid: Grid, stride: Stride, out: Grid) -> int:
        """A table of where each pixel of `out` lies in `grid`. The last one fills its tile."""
        key = grid, stride, out.height, out.width
        if key not in self._tables:
            rows = (np.arange(out.height) * stride[0]).astype(int) + grid.border
            columns = (np.arange(out.width) * stride[1]).astype(int) + grid.border
            places = grid.offsets(rows, columns)
            self._tables[key] = self._constants.add(
                np.pad(places, (0, -len(places) % PIXELS), "edge")
            )
        return self._tables[key]

    def _allocate(self, name: str, channels: int) -> Span:
        value = self.part.value(name)
        depth = value.channels if name == IMAGE else BLOCK
        span = Span(self.spike_size, channels, Grid(*value.grid, self._borders[value.grid], depth))
        self.spike_size += span.size
        return span


def _borders(part: Part) -> dict[tuple[int, int], int]:
    """For each size of grid, the widest padding with which it is read."""
    borders: dict[tuple[int, int], int] = defaultdict(int)
    for node in part.nodes:
        if isinstance(node, Conv | Pool):
            grid = part.value(node.source).grid
            borders[grid] = max(borders[grid], *node.window.padding)
    return borders
