"""The process in which Lava's runtime lives. `client.Worker` starts it."""

import gc
import mmap
import multiprocessing
import os
import resource
import signal
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

from neurodet.backends.lava.compat import import_lava

FOREVER = 2**30


@dataclass(frozen=True)
class Pipes:
    frames: Connection
    results: Connection


class Spec(Protocol):
    channel_size: int

    def build(self, pipes: Pipes) -> tuple[Any, Any]:
        """A Process of the graph, and the configuration to run it with."""


class AnonymousMemory:
    """Stands in for Lava's shared-memory manager.

    Forked processes inherit these mappings. They have no names, so nothing is left behind however
    the processes end, and the size of /dev/shm does not matter.
    """

    def start(self) -> None: ...

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))


def main(*descriptors: int) -> NoReturn:
    ends: list[Connection] = list(map(Connection, descriptors))
    orders, frames, results, errors = ends

    def fail(cause: object) -> NoReturn:
        text = f"{type(cause).__name__}: {cause}" if isinstance(cause, BaseException) else cause
        try:
            errors.send(" ".join(str(text).split())[:500])
        finally:
            _end_group()

    try:
        spec: Spec = orders.recv()
        _guard(orders)
        os.register_at_fork(after_in_child=lambda: _guard(orders))
        _start(spec, Pipes(frames, results), errors)
        children = {child.sentinel: child for child in multiprocessing.active_children()}
        ended: Any = children[wait(list(children))[0]]  # type: ignore[index]
        fail(ended.exception[0] if ended.exception else "one of its processes was killed")
    except Exception as error:
        fail(error)


def _start(spec: Spec, pipes: Pipes, errors: Connection) -> None:
    import_lava()
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.runtime.message_infrastructure import multiprocessing as messaging

    messaging.SharedMemoryManager = AnonymousMemory
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2**16) if hard > 0 else 10240, hard))
    process, config = spec.build(pipes)
    executable = process.compile(config, {"pypy_channel_size": spec.channel_size})
    gc.freeze()  # or each fork's collector would copy the pages that it shares
    os.register_at_fork(after_in_child=errors.close)  # so that the client sees this process die
    process.create_runtime(executable=executable)
    process.run(RunSteps(FOREVER, blocking=False))


def _guard(orders: Connection) -> None:
    """End the group when the client closes its end of the pipe, as it does by dying."""

    def watch() -> None:
        orders.poll(None)
        _end_group()

    threading.Thread(target=watch, daemon=True).start()


def _end_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit(1)
