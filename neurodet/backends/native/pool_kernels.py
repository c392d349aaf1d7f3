"""The loops of pools and upsampling, each on one block of channels."""

from typing import Any

import numpy as np

from neurodet.backends.native.access import compiled, inlined, keep, recall
from neurodet.backends.native.operations import Kind, Memory
from neurodet.backends.native.simd import larger, load, places_at, store, zeros
from neurodet.graph.nodes import POOL_SHIFT


@inlined
def route(op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    if op.kind == Kind.RACE:
        _race(op, memory, block, tiles, steps)
    else:
        _pool(op, memory, block, tiles, steps)


@inlined
def _pooled(op: Any, constants: np.ndarray, source: np.ndarray, base: int, reads: Any) -> Any:
    total = zeros(1)
    for tap in range(op.tap_count):
        value = load(total, source, base + constants[op.taps + tap], reads, 0)
        total = total + value if op.averages else larger(total, value)
    return (total * op.pool_gain) >> POOL_SHIFT if op.averages else total


@compiled
def _pool(op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    constants, spikes, tallies, _ = memory
    zero, stateful = zeros(1), op.kind != Kind.POOL
    for tile in tiles:
        reads = places_at(constants, op.reads, tile)
        writes = places_at(constants, op.writes, tile)
        running = recall(zero, op, memory, 0, block, tile) if stateful and steps.start else zero
        for step in steps:
            now = (step - steps.start) * spikes.shape[1]
            source = now + block * op.source_plane
            out = now + op.out + block * op.plane
            if op.kind == Kind.POOL:
                store(_pooled(op, constants, spikes, source, reads), spikes, out, writes, 0)
            elif op.kind == Kind.TALLY:
                running = running * op.carry + load(zero, spikes, out, writes, 0) - op.zero
                store(running + op.zero, tallies, out, writes, 0)
            else:
                pooled = _pooled(op, constants, tallies, source, reads)
                store(pooled - running * op.carry, spikes, out, writes, 0)
                running = pooled - op.zero
        if stateful and steps.stop < op.frame_steps:
            keep(running, op, memory, 0, block, tile)


@compiled
def _race(op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    """The windows do not overlap, so each keeps how far its four inputs are behind the leader."""
    constants, spikes, zero = memory.constants, memory.spikes, zeros(1)
    taps = constants[op.taps : op.taps + 4]
    for tile in tiles:
        reads = places_at(constants, op.reads, tile)
        writes = places_at(constants, op.writes, tile)
        a, b, c, d = zero, zero, zero, zero
        if steps.start:
            a = recall(zero, op, memory, 0, block, tile)
            b = recall(zero, op, memory, 1, block, tile)
            c = recall(zero, op, memory, 2, block, tile)
            d = recall(zero, op, memory, 3, block, tile)
        for step in steps:
            now = (step - steps.start) * spikes.shape[1]
            source = now + block * op.source_plane
            a = a * op.carry + load(zero, spikes, source + taps[0], reads, 0)
            b = b * op.carry + load(zero, spikes, source + taps[1], reads, 0)
            c = c * op.carry + load(zero, spikes, source + taps[2], reads, 0)
            d = d * op.carry + load(zero, spikes, source + taps[3], reads, 0)
            rise = larger(larger(a, b), larger(c, d))
            store(rise, spikes, now + op.out + block * op.plane, writes, 0)
            a, b, c, d = a - rise, b - rise, c - rise, d - rise
        if steps.stop < op.frame_steps:
            keep(a, op, memory, 0, block, tile)
            keep(b, op, memory, 1, block, tile)
            keep(c, op, memory, 2, block, tile)
            keep(d, op, memory, 3, block, tile)
