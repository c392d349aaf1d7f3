"""The loops of a convolution with its neurons. `zero` is a tile of zeros, as deep as theirs."""

from typing import Any

from neurodet.backends.native.access import compiled, inlined, keep, per_channel, recall, send
from neurodet.backends.native.operations import Kind, Memory
from neurodet.backends.native.simd import BLOCK, dot, larger, places_at, smaller

POTENTIAL, DRIVE = 0, 1
"""The slots of the state in `rate` and in a head."""
FIRING, FILLING = 0, 1
"""Those in `exact`."""


@inlined
def layer(zero: Any, op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    if op.kind == Kind.COUNTS:
        _counts(zero, op, memory, block, tiles)
    elif op.kind == Kind.EXACT:
        _exact(zero, op, memory, block, tiles, steps.start)
    else:
        _rate(zero, op, memory, block, tiles, steps)


@inlined
def _current(zero: Any, op: Any, memory: Memory, block: int, tile: int, now: int) -> Any:
    """`W·x` for one tile, and the largest over the operation's shifts."""
    constants, current = memory.constants, zero
    reads = places_at(constants, op.reads, tile)
    taps = op.taps, op.tap_count, op.burst
    weights = op.weights + block * op.tap_count * BLOCK
    for i in range(op.shift_count):
        shift = now + constants[op.shifts + i]
        one = dot(zero, constants, taps, weights, memory.spikes, shift, reads)
        current = larger(current, one) if i else one
    return current


@compiled
def _counts(zero: Any, op: Any, memory: Memory, block: int, tiles: range) -> None:
    start = per_channel(zero, memory, op.start, block)
    threshold = per_channel(zero, memory, op.threshold, block)
    for tile in tiles:
        potential = _current(zero, op, memory, block, tile, 0) + start
        clipped = smaller(larger(potential, 0), threshold * op.levels)
        send(clipped // threshold, op, memory, block, tile, 0)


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
                potential = drive + recall(zero, op, memory, POTENTIAL, block, tile)
            else:
                potential = drive + per_channel(zero, memory, op.start, block)
            if op.kind != Kind.HEAD:
                potential = _fire(potential, op, memory, block, tile, now)
            keep(potential, op, memory, POTENTIAL, block, tile)


@compiled
def _exact(zero: Any, op: Any, memory: Memory, block: int, tiles: range, step: int) -> None:
    """One step of `exact`: the last frame's potential fires while this frame's fills."""
    for tile in tiles:
        firing = recall(zero, op, memory, FIRING if step else FILLING, block, tile)
        left = _fire(firing, op, memory, block, tile, 0)
        keep(left, op, memory, FIRING, block, tile)
        if op.reads_pixels and step:
            continue
        current = _current(zero, op, memory, block, tile, 0)
        if step:
            filling = recall(zero, op, memory, FILLING, block, tile)
        else:
            filling = per_channel(zero, memory, op.start, block)
        keep(filling + current, op, memory, FILLING, block, tile)
