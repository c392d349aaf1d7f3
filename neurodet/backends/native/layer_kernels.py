"""The loops of a convolution with its neurons. `zero` is a tile of zeros, as deep as theirs."""

from typing import Any

from neurodet.backends.native.access import compiled, inlined, keep, per_channel, recall, send
from neurodet.backends.native.operations import Kind, Memory
from neurodet.backends.native.simd import (
    BLOCK,
    dot,
    lanewise_dot,
    larger,
    look_up,
    places_at,
    smaller,
)
from neurodet.integer.network import TABLE_SIZE

POTENTIAL, DRIVE = 0, 1
"""The slots of the state in `rate` and in a head."""
LEFT = 1
"""In a code: what is left to fire of the last frame's count."""


@inlined
def layer(zero: Any, op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    if op.kind == Kind.COUNTS:
        _counts(zero, op, memory, block, tiles)
    elif op.kind == Kind.CODED:
        _coded(zero, op, memory, block, tiles, steps.start)
    else:
        _rate(zero, op, memory, block, tiles, steps)


@inlined
def _current(zero: Any, op: Any, memory: Memory, block: int, tile: int, now: int) -> Any:
    """`W·x` for one tile, and the largest over the operation's shifts."""
    constants, current = memory.constants, zero
    reads = places_at(constants, op.reads, tile)
    taps = op.taps + block * op.tap_stride, op.tap_count, op.burst
    weights = op.weights + block * op.tap_count * BLOCK
    if op.lanewise:
        return lanewise_dot(zero, constants, taps, weights, memory.spikes, now, reads)
    for i in range(op.shift_count):
        shift = now + constants[op.shifts + i]
        one = dot(zero, constants, taps, weights, memory.spikes, shift, reads)
        current = larger(current, one) if i else one
    return current


@inlined
def _count(current: Any, start: Any, threshold: Any, op: Any, memory: Memory, block: int) -> Any:
    """The byte of the count for a whole frame's current."""
    passed = smaller(larger(current + start, 0), threshold * op.levels) // threshold
    if op.table < 0:
        return passed
    return look_up(passed, memory.constants, op.table + block * BLOCK * TABLE_SIZE // 4)


@compiled
def _counts(zero: Any, op: Any, memory: Memory, block: int, tiles: range) -> None:
    start = per_channel(zero, memory, op.start, block) + per_channel(zero, memory, op.bias, block)
    threshold = per_channel(zero, memory, op.threshold, block)
    for tile in tiles:
        current = _current(zero, op, memory, block, tile, 0)
        send(_count(current, start, threshold, op, memory, block), op, memory, block, tile, 0)


@inlined
def _fire(potential: Any, op: Any, memory: Memory, block: int, tile: int, now: int) -> Any:
    """Send a spike wherever the threshold is reached, and return what is left."""
    threshold = per_channel(potential, memory, op.threshold, block)
    fired = potential >= threshold
    send(fired, op, memory, block, tile, now)
    return potential - fired * threshold


@compiled
def _rate(zero: Any, op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    """Neurons that integrate and fire in the same step, or a head, which only integrates.

    The first layer's drive is the same in every step, so it is computed once and kept.
    """
    for step in steps:
        now = (step - steps.start) * memory.spikes.shape[1]
        for tile in tiles:
            if op.reads_pixels and step:
                drive = recall(zero, op, memory, DRIVE, block, tile)
            else:
                current = _current(zero, op, memory, block, tile, now)
                drive = current * op.drive_gain + per_channel(zero, memory, op.bias, block)
                if op.reads_pixels:
                    keep(drive, op, memory, DRIVE, block, tile)
            if step:
                potential = drive + recall(zero, op, memory, POTENTIAL, block, tile) * op.carry
            else:
                potential = drive + per_channel(zero, memory, op.start, block)
            if op.kind != Kind.HEAD:
                potential = _fire(potential, op, memory, block, tile, now)
            keep(potential, op, memory, POTENTIAL, block, tile)


@compiled
def _coded(zero: Any, op: Any, memory: Memory, block: int, tiles: range, step: int) -> None:
    """One step of a code: the last frame's count is fired while this frame's potential fills."""
    start = per_channel(zero, memory, op.start, block)
    threshold = per_channel(zero, memory, op.threshold, block)
    worth = op.carry ** (op.frame_steps - 1 - step)
    for tile in tiles:
        if step:
            left = recall(zero, op, memory, LEFT, block, tile)
        else:
            finished = recall(zero, op, memory, POTENTIAL, block, tile)
            left = _count(finished, start, threshold, op, memory, block) - op.zero
        spikes = (left >= worth) - (zero - left >= worth)
        send(spikes + op.zero, op, memory, block, tile, 0)
        keep(left - spikes * worth, op, memory, LEFT, block, tile)
        if op.reads_pixels and step:
            continue
        potential = _current(zero, op, memory, block, tile, 0) + per_channel(
            zero, memory, op.bias, block
        )
        if step:
            potential = potential + recall(zero, op, memory, POTENTIAL, block, tile) * op.carry
        keep(potential, op, memory, POTENTIAL, block, tile)
