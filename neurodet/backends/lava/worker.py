"""The process in which Lava's runtime lives. `client.Worker` starts it."""

import gc
import mmap
import multiprocessing
import os
import resource
import signal
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

from neurodet.backends.lava.compat import import_lava
from neurodet.backends.lava.specs import Hosting

FOREVER = 2**30
CHANNEL_SIZES = {Hosting.PROCESSES: 8, Hosting.THREADS: 2, Hosting.UNTOUCHED: 2}
"""How many messages a port can be ahead. Only the first kind of graph is a pipeline."""


@dataclass(frozen=True)
class Pipes:
    frames: Connection
    results: Connection


class Spec(Protocol):
    @property
    def hosting(self) -> Hosting: ...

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
        if spec.hosting is Hosting.THREADS:
            threading.excepthook = lambda failure: fail(failure.exc_value)
        _start(spec, Pipes(frames, results), errors)
        children = {child.sentinel: child for child in multiprocessing.active_children()}
        ended: Any = children.get(wait([orders, *children])[0])  # type: ignore[arg-type]
        failure = getattr(ended, "exception", None)
        fail(failure[0] if failure else "one of its processes was killed")
    except Exception as error:
        fail(error)


def _start(spec: Spec, pipes: Pipes, errors: Connection) -> None:
    import_lava()
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.runtime.message_infrastructure import multiprocessing as messaging

    if spec.hosting is not Hosting.UNTOUCHED:
        messaging.SharedMemoryManager = AnonymousMemory
    if spec.hosting is Hosting.THREADS:
        messaging.SystemProcess = threading.Thread
        sys.setswitchinterval(1)  # or hundreds of threads wake every 5 ms to ask for the GIL
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2**16) if hard > 0 else 10240, hard))
    process, config = spec.build(pipes)
    executable = process.compile(config, {"pypy_channel_size": CHANNEL_SIZES[spec.hosting]})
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
