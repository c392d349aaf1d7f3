"""How a kernel reaches its operation's tiles in memory."""

from typing import Any

from numba import njit

from neurodet.backends.native.operations import Memory
from neurodet.backends.native.simd import BLOCK, PIXELS, load, places_at, store

SAME = (0,) * PIXELS
DENSE = tuple(range(0, PIXELS * BLOCK, BLOCK))

inlined = njit(forceinline=True, _nrt=False, error_model="numpy")
compiled = njit(_nrt=False, error_model="numpy")


@inlined
def per_channel(like: Any, memory: Memory, start: int, block: int) -> Any:
    """A tile in which every pixel has the same constants."""
    return load(like, memory.constants, start + block * BLOCK, SAME, BLOCK)


@inlined
def send(spikes: Any, op: Any, memory: Memory, block: int, tile: int, now: int) -> None:
    writes = places_at(memory.constants, op.writes, tile)
    store(spikes, memory.spikes, now + op.out + block * op.plane, writes, op.plane)


@inlined
def recall(like: Any, op: Any, memory: Memory, slot: int, block: int, tile: int) -> Any:
    span = op.tiles * PIXELS * BLOCK
    return load(like, memory.state, _place(op, slot, block, tile), DENSE, span)


@inlined
def keep(value: Any, op: Any, memory: Memory, slot: int, block: int, tile: int) -> None:
    span = op.tiles * PIXELS * BLOCK
    store(value, memory.state, _place(op, slot, block, tile), DENSE, span)


@inlined
def _place(op: Any, slot: int, block: int, tile: int) -> int:
    return op.state + ((slot * op.blocks + block) * op.tiles + tile) * PIXELS * BLOCK
