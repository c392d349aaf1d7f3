"""From a part of a network to the table of operations that the kernels interpret."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from neurodet.backends.native import synapses
from neurodet.backends.native.layout import Constants, Grid, Placed, Span, chunks
from neurodet.backends.native.operations import RECORD, Kind, Operation
from neurodet.backends.native.simd import BLOCK, BLOCKS, PIXELS
from neurodet.backends.parts import Part
from neurodet.errors import unhandled
from neurodet.graph.fusion import Layer, fuse
from neurodet.graph.inference import pool_gain
from neurodet.graph.nodes import (
    IMAGE,
    PLAIN_SUM,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    Counter,
    Linear,
    MaxPool,
    Pool,
    Route,
    Slice,
    Upsample,
)
from neurodet.graph.window import HALVING
from neurodet.integer.network import TABLE_SIZE
from neurodet.integer.schedules import COUNTS, Binary, Exact, Graded, Rate

ITEM_TILES, ITEM_TAPS = 24, 4096
"""The least that a thread takes on at a time. That many tiles' potentials stay in its cache."""
TILE_TAPS = 8
"""A tile's neurons take about as long as this many taps."""
LEAST_ITEMS = 4
SLOTS = {
    **dict.fromkeys((Kind.COUNTS, Kind.POOL), 0),
    **dict.fromkeys((Kind.HEAD, Kind.RATE, Kind.TALLY, Kind.RISE), 1),
    Kind.CODED: 2,
    Kind.RACE: 4,
}
"""How many values of state each output keeps. In `rate`, a layer on pixels keeps one more."""

Stride = tuple[float, float]


@dataclass(frozen=True)
class Hosted:
    """A layer that the host computes, before the operation of this number."""

    before: int
    part: Part


class Plan:
    """The operations and constants of a part, and where its values lie. Threads can share one."""

    def __init__(self, part: Part) -> None:
        self.part, self.network, self.schedule = part, part.job.network, part.job.schedule
        self.spike_size = self.state_size = 0
        self.places: dict[str, Placed] = {}
        self.spans: list[Span] = []
        """Those whose borders hold their zeros."""
        self.hosted: list[Hosted] = []
        self.totals: dict[str, int] = {}
        """Where each head's sums lie in the state, as [block, pixel, 16]."""
        self._operations: list[Operation] = []
        self._constants = Constants()
        self._tables: dict[tuple[Grid, Stride, int, int], int] = {}
        self._tallied: set[Span] = set()
        self._borders = _borders(part)
        self._next_ticket = 0

        for name in part.inputs:
            self.places[name] = Placed((self._allocate(name),))
        for step in fuse(part.nodes, self._may_pool):
            self.places[step.name] = self._lay_out(step)
        self.operations = np.array([tuple(vars(op).values()) for op in self._operations], RECORD)
        self.constants = self._constants.joined()

    def _may_pool(self, layer: Layer[Counter]) -> bool:
        """The largest current decides a pool only where it is the same throughout the frame."""
        steady = self.schedule == COUNTS or IMAGE in layer.sources
        table = self.network.neurons[layer.synapses.layer].table
        rising = table is None or bool((table[:, 1:] >= table[:, :-1]).all())
        is_dense = isinstance(layer.synapses, Conv) and layer.synapses.groups == 1
        return steady and rising and is_dense and layer.name not in self.part.outputs

    def _lay_out(self, step: Layer[Counter] | Route) -> Placed:
        source = Placed.joining([self.places[name] for name in step.sources])
        match step:
            case Layer():
                return Placed((self._layer(step, source),))
            case MaxPool() | AvgPool():
                return replace(source, spans=tuple(self._pool(step, s) for s in source.spans))
            case Upsample():
                return replace(
                    source, spans=tuple(self._copy(step.name, s, 0.5) for s in source.spans)
                )
            case Concat():
                return source
            case Slice():
                return replace(source, picks=source.channels[list(step.channels)])
            case _:
                unhandled(step, "the native engine")

    def _layer(self, layer: Layer[Counter], source: Placed) -> Span:
        match node := layer.synapses:
            case Conv() | Add():
                return self._linear(node, layer, source)
            case Attention():
                assert layer.neuron
                hosted = replace(
                    self.part,
                    nodes=(node, layer.neuron),
                    inputs=node.sources,
                    outputs=(layer.name,),
                )
                self.hosted.append(Hosted(len(self._operations), hosted))
                self._next_ticket = 0
                return self._allocate(layer.name)
            case _:
                unhandled(node, "the native engine")

    def _linear(self, node: Linear, layer: Layer[Counter], source: Placed) -> Span:
        graph, weight = self.part.job.graph, self.network.dense_weight(node)
        undo_zeros = -weight.sum((2, 3), dtype=np.int64) @ source.zeros
        op = (
            self._neurons(layer.neuron, undo_zeros)
            if layer.neuron
            else self._head(node, undo_zeros)
        )
        peak = max(self.part.value(name).peak.max() for name in node.sources) + source.zeros.max()
        peak = min(int(peak) + 1, 255)  # a pool may catch up by one
        packed = synapses.pack(weight, node.window, source, peak, graph.groups(node) > 1)
        op.weights, op.burst = self._constants.add(packed.weights), packed.burst
        op.lanewise, op.reads_pixels = packed.lanewise, node.source == IMAGE

        side, (down, across) = 2 if layer.pool else 1, node.window.stride
        shifts = source.grid.offsets(np.arange(side) * down, np.arange(side) * across)
        op.shifts, op.shift_count = self._constants.add(shifts), len(shifts)
        out = self._allocate(layer.name)
        self._append(op, source.grid, (side * down, side * across), packed.taps, out)
        return out

    def _head(self, head: Linear, undo_zeros: np.ndarray) -> Operation:
        self.totals[head.name], add = self.state_size, self._constants.add
        return Operation(Kind.HEAD, start=add(0 * undo_zeros), bias=add(undo_zeros))

    def _neurons(self, neuron: Counter, undo_zeros: np.ndarray) -> Operation:
        neurons, schedule, add = (
            self.network.neurons[neuron.layer],
            self.schedule,
            self._constants.add,
        )
        threshold, start, bias = (
            neurons.threshold,
            neurons.bias + neurons.threshold // 2,
            undo_zeros,
        )
        match schedule:
            case Graded():
                op = Operation(Kind.COUNTS)
            case Exact() | Binary():
                op = Operation(Kind.CODED)
            case Rate():
                op = Operation(Kind.RATE, drive_gain=schedule.gain(self.part.value(neuron.source)))
                threshold, bias = neuron.levels * threshold, neurons.bias
                start = threshold // 2
            case _:
                unhandled(schedule, "the native engine")
        op.start, op.bias, op.threshold = add(start), add(bias), add(threshold, filler=1)
        op.levels = neuron.levels
        if neurons.table is not None:
            table = (neurons.table.astype(int) - neuron.lowest).astype(np.uint8)
            op.table = add(np.pad(table, ((0, -len(table) % BLOCK), (0, 0))).view(np.int32))
            op.levels = TABLE_SIZE - 1
        return op

    def _pool(self, pool: Pool, source: Span) -> Span:
        op = Operation(Kind.POOL, source_plane=source.grid.plane)
        if isinstance(pool, AvgPool):
            op.averages, op.pool_gain = True, pool_gain(pool, self.part.value(pool.source))
        if self.schedule != COUNTS and op.pool_gain != PLAIN_SUM:  # a plain sum needs no memory
            op.kind = Kind.RACE if not op.averages and pool.window == HALVING else Kind.RISE
        grid = source.grid
        if op.kind == Kind.RISE and source not in self._tallied:
            self._tallied.add(source)
            self._append(Operation(Kind.TALLY), grid, (1, 1), np.zeros(1), source)
        if op.kind == Kind.POOL and source.zero and any(pool.window.padding):
            source = self._copy(pool.source, source, 1)
            self.spans.remove(source)  # so that its border stays below every count
        out = self._allocate(pool.name, like=source)
        self._append(op, grid, pool.window.stride, source.offset + grid.taps(pool.window), out)
        return out

    def _copy(self, name: str, source: Span, stride: float) -> Span:
        out = self._allocate(name, like=source)
        op = Operation(Kind.POOL, source_plane=source.grid.plane)
        self._append(op, source.grid, (stride, stride), np.array([source.offset]), out)
        return out

    def _append(
        self, op: Operation, grid: Grid, stride: Stride, taps: np.ndarray, out: Span
    ) -> None:
        """Finish an operation that reads `grid` and writes `out`."""
        op.reads = self._places(grid, stride, out.grid)
        op.taps, op.tap_count = self._constants.add(taps), taps.shape[-1]
        op.tap_stride = op.tap_count if taps.size > op.tap_count else 0
        op.writes = self._places(out.grid, (1, 1), out.grid)
        op.out, op.plane, op.zero = out.offset, out.grid.plane, out.zero
        op.blocks, op.tiles = out.blocks, out.grid.tiles
        op.state, op.frame_steps = self.state_size, self.schedule.steps
        op.carry = self.schedule.carry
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
        op.first_ticket = self._next_ticket
        op.last_ticket = self._next_ticket = op.first_ticket + groups * chunks(
            op.tiles, op.item_tiles
        )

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

    def _allocate(self, name: str, like: Span | None = None) -> Span:
        """Room for a node's output, or for as much of it as comes from `like`."""
        value = self.part.value(name)
        grid = Grid(
            *value.grid, self._borders[value.grid], value.channels if name == IMAGE else BLOCK
        )
        if value.is_current:  # a head's sums are in the state, so it needs no planes
            return Span(0, value.channels, grid)
        span = Span(self.spike_size, value.channels, grid, -int(value.low.min()))
        if like:
            span = replace(span, channels=like.channels, zero=like.zero)
        self.spike_size += span.size
        self.spans.append(span)
        return span


def _borders(part: Part) -> dict[tuple[int, int], int]:
    """For each size of grid, the widest padding with which it is read."""
    borders: dict[tuple[int, int], int] = defaultdict(int)
    for node in part.nodes:
        if isinstance(node, Conv | Pool):
            grid = part.value(node.source).grid
            borders[grid] = max(borders[grid], *node.window.padding)
    return borders
