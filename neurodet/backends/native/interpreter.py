"""The compiled entry point, which runs a plan's operations in order on any number of threads."""

import os
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
from numba import types

from neurodet.backends.native.access import inlined
from neurodet.backends.native.layer_kernels import layer
from neurodet.backends.native.operations import Kind, Memory
from neurodet.backends.native.pool_kernels import route
from neurodet.backends.native.simd import BLOCKS, TARGET, fetch_add, zeros
from neurodet.graph.nodes import POOL_SHIFT
from neurodet.integer.network import TABLE_SIZE
from neurodet.jit import cached_njit, fingerprint

TAKEN, DONE = 0, 8
"""The two counters through which threads share a plan, a cache line apart."""
SPINS = 1000

_yield_core = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.int32()
)


@inlined
def _item(op: Any, memory: Memory, number: int, steps: range) -> None:
    groups = (op.blocks + BLOCKS - 1) // BLOCKS
    run, group = divmod(number, groups)
    tiles = range(run * op.item_tiles, min((run + 1) * op.item_tiles, op.tiles))
    block = group * BLOCKS
    if op.kind >= Kind.POOL:
        for each in range(block, min(block + BLOCKS, op.blocks)):
            route(op, memory, each, tiles, steps)
    elif block + BLOCKS <= op.blocks:
        layer(zeros(BLOCKS), op, memory, block, tiles, steps)
    else:
        layer(zeros(1), op, memory, block, tiles, steps)


@inlined
def _wait(tickets: np.ndarray, done: int) -> None:
    """Spin briefly, then offer the core: on a busy machine the awaited thread may be behind us."""
    polls = 0
    while fetch_add(tickets, DONE, 0) < done:
        polls += 1
        if polls > SPINS:
            _yield_core()


def _compile(version: int) -> Callable[..., int]:
    # Numba's cache watches only this file, and a closure's variables. So `version` is one of those.
    @cached_njit(nogil=True, error_model="numpy")
    def execute(ops: np.ndarray, memory: Memory, tickets: np.ndarray, start: int, stop: int) -> int:
        """Run steps `start` to `stop` of a frame. Threads with the same `tickets` share the work.

        A thread only ever waits for items that another has begun, so none has to turn up.
        """
        ticket = fetch_add(tickets, TAKEN, 1)
        for op in ops:
            _wait(tickets, op.first_ticket)
            while ticket < op.last_ticket:
                _item(op, memory, ticket - op.first_ticket, range(start, stop))
                fetch_add(tickets, DONE, 1)
                ticket = fetch_add(tickets, TAKEN, 1)
        _wait(tickets, ops[-1].last_ticket)
        return version

    return execute


execute = _compile(fingerprint(files(__package__), TARGET, POOL_SHIFT, TABLE_SIZE))
