"""The compiled loops. They interpret a plan: an array of operations over four flat arrays.

An operation works on tiles of output pixels. It finds each pixel's place in its input and output
in tables, and adds the offsets of its taps, so strides, padding, upsampling and concats are all
just different tables.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit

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

GRADED, EXACT, RATE, HEAD, POOL, TALLY, RISE = range(7)
"""Three kinds of neuron and a head; a stateless pool; running counts, and a pool's rise in them."""

OPERATION = np.dtype(
    [
        (field, np.int64)
        for field in (
            *("kind", "still", "gain"),  # `still`: the input is the image; a gain of 0 is a maximum
            *("first", "last"),  # the tickets for its items, each `run` tiles of `BLOCKS` blocks
            *("tiles", "run", "blocks"),
            *("reads", "writes", "taps", "tap_count", "shifts", "shift_count"),  # in `constants`
            *("weights", "start", "bias", "threshold"),  # in `constants` too
            *("source_plane", "out", "plane"),  # in `spikes` and `tallies`
            "state",
        )
    ]
)
SAME = (0,) * PIXELS
DENSE = tuple(range(0, PIXELS * BLOCK, BLOCK))
TAKEN, DONE = 0, 8
"""The two counters through which threads share a plan, a cache line apart."""


class Memory(NamedTuple):
    constants: np.ndarray
    spikes: np.ndarray
    """uint8 [steps, size]: every node's output in each step of a chunk."""
    tallies: np.ndarray
    """uint16, laid out like `spikes`."""
    state: np.ndarray


inlined = njit(forceinline=True, _nrt=False, error_model="numpy")
compiled = njit(_nrt=False, error_model="numpy")


@inlined
def _current(zero: Any, op: Any, memory: Memory, block: int, reads: Any, shift: int) -> Any:
    """`W·x` for one tile."""
    constants, stride = memory.constants, op.tap_count * BLOCK
    total, first = zero, op.weights + block * stride
    for tap in range(op.tap_count):
        weights = load(zero, constants, first + tap * BLOCK, SAME, stride)
        offset = shift + constants[np.uintp(op.taps + tap)]
        total = dot(total, weights, memory.spikes, offset, reads)
    return total


@compiled
def _layer(zero: Any, op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    constants, spikes, _, state = memory
    start = load(zero, constants, op.start + block * BLOCK, SAME, BLOCK)
    bias = load(zero, constants, op.bias + block * BLOCK, SAME, BLOCK)
    threshold = load(zero, constants, op.threshold + block * BLOCK, SAME, BLOCK)
    span = op.tiles * PIXELS * BLOCK
    for tile in tiles:
        reads = places_at(constants, op.reads + tile * PIXELS)
        firing = op.state + block * span + tile * PIXELS * BLOCK
        spare = firing + op.blocks * span
        for step in steps:
            now = (step - steps.start) * spikes.shape[1]
            current = zero
            if step == 0 or not op.still:
                # With four shifts this is a max-pool too: the largest current fires the most.
                for i in range(op.shift_count):
                    shift = now + constants[op.shifts + i]
                    one = _current(zero, op, memory, block, reads, shift)
                    current = larger(current, one) if i else one

            if op.kind == HEAD:
                before = load(zero, state, firing, DENSE, span) if step else zero
                store(before + current, state, firing, DENSE, span)
                continue
            if op.kind == GRADED:
                out = smaller(larger(current + start, 0), threshold * op.gain) // threshold
            else:
                if op.kind == EXACT:
                    potential = load(zero, state, firing if step else spare, DENSE, span)
                    filled = load(zero, state, spare, DENSE, span) if step else start
                    store(filled + current, state, spare, DENSE, span)
                else:
                    if op.still and step:
                        current = load(zero, state, spare, DENSE, span)
                    elif op.still:
                        store(current, state, spare, DENSE, span)
                    potential = load(zero, state, firing, DENSE, span) if step else start
                    potential = potential + current * op.gain + bias
                out = potential >= threshold
                store(potential - out * threshold, state, firing, DENSE, span)
            writes = places_at(constants, op.writes + tile * PIXELS)
            store(out, spikes, now + op.out + block * op.plane, writes, op.plane)


@inlined
def _pooled(op: Any, constants: np.ndarray, source: np.ndarray, base: int, reads: Any) -> Any:
    total = zeros(1)
    for tap in range(op.tap_count):
        value = load(total, source, base + constants[op.taps + tap], reads, 0)
        total = total + value if op.gain else larger(total, value)
    return (total * op.gain) >> POOL_SHIFT if op.gain else total


@compiled
def _route(op: Any, memory: Memory, block: int, tiles: range, steps: range) -> None:
    constants, spikes, tallies, state = memory
    for tile in tiles:
        reads = places_at(constants, op.reads + tile * PIXELS)
        writes = places_at(constants, op.writes + tile * PIXELS)
        kept = op.state + (block * op.tiles + tile) * PIXELS * BLOCK
        resumes = op.kind != POOL and steps.start > 0
        running = load(zeros(1), state, kept, DENSE, 0) if resumes else zeros(1)
        for step in steps:
            now = (step - steps.start) * spikes.shape[1]
            source, out = now + block * op.source_plane, now + op.out + block * op.plane
            if op.kind == POOL:
                store(_pooled(op, constants, spikes, source, reads), spikes, out, writes, 0)
            elif op.kind == TALLY:
                running = running + load(running, spikes, out, writes, 0)
                store(running, tallies, out, writes, 0)
            else:
                pooled = _pooled(op, constants, tallies, source, reads)
                store(pooled - running, spikes, out, writes, 0)
                running = pooled
        if op.kind != POOL:
            store(running, state, kept, DENSE, 0)


@inlined
def _item(op: Any, memory: Memory, number: int, steps: range) -> None:
    run, group = divmod(number, -(-op.blocks // BLOCKS))
    tiles, block = range(run * op.run, min((run + 1) * op.run, op.tiles)), group * BLOCKS
    if op.kind > HEAD:
        for each in range(block, min(block + BLOCKS, op.blocks)):
            _route(op, memory, each, tiles, steps)
    elif block + BLOCKS <= op.blocks:
        _layer(zeros(BLOCKS), op, memory, block, tiles, steps)
    else:
        _layer(zeros(1), op, memory, block, tiles, steps)


def _compile(feature: str) -> Callable[..., str]:
    # Numba's cache is keyed by a closure's variables, so each instruction set gets its own entry.
    @njit(cache=True, nogil=True, error_model="numpy")
    def execute(ops: np.ndarray, memory: Memory, tickets: np.ndarray, start: int, stop: int) -> str:
        """Run steps `start` to `stop` of a frame. Threads with the same `tickets` share the work.

        A thread only ever waits for items that another has begun, so none has to turn up.
        """
        ticket = fetch_add(tickets, TAKEN, 1)
        for op in ops:
            while fetch_add(tickets, DONE, 0) < op.first:
                pass
            while ticket < op.last:
                _item(op, memory, ticket - op.first, range(start, stop))
                fetch_add(tickets, DONE, 1)
                ticket = fetch_add(tickets, TAKEN, 1)
        while fetch_add(tickets, DONE, 0) < ops[-1].last:
            pass
        return feature

    return execute  # type: ignore[no-any-return]


execute = _compile(TARGET.feature)
