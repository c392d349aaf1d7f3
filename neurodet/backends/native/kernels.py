"""The compiled loops. They interpret a plan: an array of operations over four flat arrays.

An operation works on tiles of output pixels. It finds each pixel's place in its input and output
in tables, and adds the offsets of its taps, so strides, padding, upsampling and concats are all
just different tables.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types

from neurodet.backends.native.simd import (
    BLOCK,
    BLOCKS,
    PIXELS,
    TARGET,
    dot,
    fetch_add,
    larger,
    load,
    places_at,
    smaller,
    store,
    zeros,
)
from neurodet.graph.network import POOL_SHIFT
from neurodet.jit import cached_njit

GRADED, EXACT, RATE, HEAD, POOL, TALLY, RISE, RACE = range(8)
"""Three kinds of neuron and a head; a stateless pool; running counts, a pool's rise in them, and
both at once."""

OPERATION = np.dtype(
    [
        (field, np.int64)
        for field in (
            *("kind", "still", "gain"),  # `still`: the input is the image; a gain of 0 is a maximum
            *("first", "last"),  # the tickets for its items, each `run` tiles of `BLOCKS` blocks
            *("tiles", "run", "blocks", "steps"),
            *("reads", "writes", "taps", "tap_count", "burst"),  # tables are in `constants`
            *("shifts", "shift_count", "weights", "start", "bias", "threshold"),
            *("source_plane", "out", "plane"),  # in `spikes` and `tallies`
            "state",
        )
    ]
)
SAME = (0,) * PIXELS
DENSE = tuple(range(0, PIXELS * BLOCK, BLOCK))
TAKEN, DONE = 0, 8
"""The two counters through which threads share a plan, a cache line apart."""
SPINS = 1000


class Memory(NamedTuple):
    constants: np.ndarray
    spikes: np.ndarray
    """uint8 [steps, size]: every node's output in each step of a chunk."""
    tallies: np.ndarray
    """uint16, laid out like `spikes`."""
    state: np.ndarray


inlined = njit(forceinline=True, _nrt=False, error_model="numpy")
compiled = njit(_nrt=False, error_model="numpy")
_yield_core = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.int32()
)


@inlined
def _current(zero: Any, op: Any, memory: Memory, block: int, reads: Any, now: int) -> Any:
    """`W·x` for one tile. With four shifts it is a max-pool too: the largest current fires most."""
    constants, current = memory.constants, zero
    taps, weights = (op.taps, op.tap_count, op.burst), op.weights + block * op.tap_count * BLOCK
    for i in range(op.shift_count):
        shift = now + constants[op.shifts + i]
        one = dot(zero, constants, taps, weights, memory.spikes, shift, reads)
        current = larger(current, one) if i else one
    return current


@inlined
def _recall(zero: Any, op: Any, memory: Memory, slot: int, block: int, tile: int) -> Any:
    """What a tile kept from the chunk before. The state is [slot, block, tile, pixel, 16]."""
    span = op.tiles * PIXELS * BLOCK
    base = op.state + (slot * op.blocks + block) * span + tile * PIXELS * BLOCK
    return load(zero, memory.state, base, DENSE, span)


@inlined
def _keep(value: Any, op: Any, memory: Memory, slot: int, block: int, tile: int) -> None:
    span = op.tiles * PIXELS * BLOCK
    base = op.state + (slot * op.blocks + block) * span + tile * PIXELS * BLOCK
    store(value, memory.state, base, DENSE, span)


@compiled
def _counts(zero: Any, op: Any, memory: Memory, block: int, tiles: range) -> None:
    constants = memory.constants
    start = load(zero, constants, op.start + block * BLOCK, SAME, BLOCK)
    threshold = load(zero, constants, op.threshold + block * BLOCK, SAME, BLOCK)
    for tile in tiles:
        current = _current(zero, op, memory, block, places_at(constants, op.reads, tile), 0)
        count = smaller(larger(current + start, 0), threshold * op.gain) // threshold
        writes = places_at(constants, op.writes, tile)
        store(count, memory.spikes, op.out + block * op.plane, writes, op.plane)


@inlined
def _fire(potential: Any, op: Any, memory: Memory, block: int, tile: int, now: int) -> Any:
    """Send a spike wherever the threshold is reached, and return what is left."""
    threshold = load(potential, memory.constants, op.threshold + block * BLOCK, SAME, BLOCK)
    fired, writes = potential >= threshold, places_at(memory.constants, op.writes, tile)
    store(fired, memory.spikes, now + op.out + block * op.plane, writes, op.plane)
    return potential - fired * threshold


@compiled
def _rate(zero: Any, op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    """Neurons that integrate and fire in the same step, or a head, which only integrates.

    The first layer's drive is the same in every step, so it is computed once and kept.
    """
    constants = memory.constants
    for step in steps:
        now = (step - steps.start) * memory.spikes.shape[1]
        for tile in tiles:
            if op.still and step:
                drive = _recall(zero, op, memory, 1, block, tile)
            else:
                drive = _current(zero, op, memory, block, places_at(constants, op.reads, tile), now)
                drive = drive * op.gain + load(
                    zero, constants, op.bias + block * BLOCK, SAME, BLOCK
                )
                if op.still:
                    _keep(drive, op, memory, 1, block, tile)
            if step:
                potential = drive + _recall(zero, op, memory, 0, block, tile)
            else:
                potential = drive + load(zero, constants, op.start + block * BLOCK, SAME, BLOCK)
            if op.kind != HEAD:
                potential = _fire(potential, op, memory, block, tile, now)
            _keep(potential, op, memory, 0, block, tile)


@compiled
def _exact(zero: Any, op: Any, memory: Memory, block: int, tiles: range, step: int) -> None:
    """One step of `exact`: the last frame's potential fires while this frame's fills."""
    constants = memory.constants
    for tile in tiles:
        firing = _recall(zero, op, memory, 0 if step else 1, block, tile)
        _keep(_fire(firing, op, memory, block, tile, 0), op, memory, 0, block, tile)
        if step and op.still:
            continue
        current = _current(zero, op, memory, block, places_at(constants, op.reads, tile), 0)
        if step:
            filling = _recall(zero, op, memory, 1, block, tile)
        else:
            filling = load(zero, constants, op.start + block * BLOCK, SAME, BLOCK)
        _keep(filling + current, op, memory, 1, block, tile)


@inlined
def _pooled(op: Any, constants: np.ndarray, source: np.ndarray, base: int, reads: Any) -> Any:
    total = zeros(1)
    for tap in range(op.tap_count):
        value = load(total, source, base + constants[op.taps + tap], reads, 0)
        total = total + value if op.gain else larger(total, value)
    return (total * op.gain) >> POOL_SHIFT if op.gain else total


@compiled
def _route(op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    constants, spikes, tallies, _ = memory
    zero, stateful = zeros(1), op.kind != POOL
    for tile in tiles:
        reads, writes = places_at(constants, op.reads, tile), places_at(constants, op.writes, tile)
        running = _recall(zero, op, memory, 0, block, tile) if stateful and steps.start else zero
        for step in steps:
            now = (step - steps.start) * spikes.shape[1]
            source, out = now + block * op.source_plane, now + op.out + block * op.plane
            if op.kind == POOL:
                store(_pooled(op, constants, spikes, source, reads), spikes, out, writes, 0)
            elif op.kind == TALLY:
                running = running + load(zero, spikes, out, writes, 0)
                store(running, tallies, out, writes, 0)
            else:
                pooled = _pooled(op, constants, tallies, source, reads)
                store(pooled - running, spikes, out, writes, 0)
                running = pooled
        if stateful and steps.stop < op.steps:
            _keep(running, op, memory, 0, block, tile)


@compiled
def _race(op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    """A 2x2 max-pool's windows do not overlap, so each can keep its own four running counts."""
    constants, spikes, zero = memory.constants, memory.spikes, zeros(1)
    taps = constants[op.taps : op.taps + 4]
    for tile in tiles:
        reads, writes = places_at(constants, op.reads, tile), places_at(constants, op.writes, tile)
        a, b, c, d = zero, zero, zero, zero
        if steps.start:
            a, b = (
                _recall(zero, op, memory, 0, block, tile),
                _recall(zero, op, memory, 1, block, tile),
            )
            c, d = (
                _recall(zero, op, memory, 2, block, tile),
                _recall(zero, op, memory, 3, block, tile),
            )
        for step in steps:
            now = (step - steps.start) * spikes.shape[1]
            source = now + block * op.source_plane
            a = a + load(zero, spikes, source + taps[0], reads, 0)
            b = b + load(zero, spikes, source + taps[1], reads, 0)
            c = c + load(zero, spikes, source + taps[2], reads, 0)
            d = d + load(zero, spikes, source + taps[3], reads, 0)
            rise = larger(larger(a, b), larger(c, d))
            store(rise, spikes, now + op.out + block * op.plane, writes, 0)
            a, b, c, d = a - rise, b - rise, c - rise, d - rise
        if steps.stop < op.steps:
            _keep(a, op, memory, 0, block, tile)
            _keep(b, op, memory, 1, block, tile)
            _keep(c, op, memory, 2, block, tile)
            _keep(d, op, memory, 3, block, tile)


@inlined
def _layer(zero: Any, op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    if op.kind == GRADED:
        _counts(zero, op, memory, block, tiles)
    elif op.kind == EXACT:
        _exact(zero, op, memory, block, tiles, steps.start)
    else:
        _rate(zero, op, memory, block, tiles, steps)


@inlined
def _item(op: Any, memory: Memory, number: int, steps: range) -> None:
    run, group = divmod(number, -(-op.blocks // BLOCKS))
    tiles, block = range(run * op.run, min((run + 1) * op.run, op.tiles)), group * BLOCKS
    if op.kind > HEAD:
        for each in range(block, min(block + BLOCKS, op.blocks)):
            if op.kind == RACE:
                _race(op, memory, each, tiles, steps)
            else:
                _route(op, memory, each, tiles, steps)
    elif block + BLOCKS <= op.blocks:
        _layer(zeros(BLOCKS), op, memory, block, tiles, steps)
    else:
        _layer(zeros(1), op, memory, block, tiles, steps)


@inlined
def _wait(tickets: np.ndarray, done: int) -> None:
    """Spin briefly, then offer the core: on a busy machine the awaited thread may be behind us."""
    polls = 0
    while fetch_add(tickets, DONE, 0) < done:
        polls += 1
        if polls > SPINS:
            _yield_core()


def _compile(feature: str) -> Callable[..., str]:
    # Numba's cache is keyed by a closure's variables, so each instruction set gets its own entry.
    @cached_njit(nogil=True, error_model="numpy")
    def execute(ops: np.ndarray, memory: Memory, tickets: np.ndarray, start: int, stop: int) -> str:
        """Run steps `start` to `stop` of a frame. Threads with the same `tickets` share the work.

        A thread only ever waits for items that another has begun, so none has to turn up.
        """
        ticket = fetch_add(tickets, TAKEN, 1)
        for op in ops:
            _wait(tickets, op.first)
            while ticket < op.last:
                _item(op, memory, ticket - op.first, range(start, stop))
                fetch_add(tickets, DONE, 1)
                ticket = fetch_add(tickets, TAKEN, 1)
        _wait(tickets, ops[-1].last)
        return feature

    return execute


execute = _compile(TARGET.feature)
