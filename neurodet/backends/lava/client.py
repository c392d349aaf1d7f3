"""The user's side of a worker process that runs a Lava graph."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from queue import SimpleQueue
from typing import Any

import numpy as np

from neurodet.backends.base import Outputs
from neurodet.errors import NeurodetError

IN_FLIGHT = 6


class Worker:
    """Starts the graph that `spec` describes, and trades frames for its outputs.

    The worker and all that it forks form one process group, which ends as a whole: when a member
    fails, when this object is closed or collected, and when this process dies.
    """

    def __init__(self, spec: Any) -> None:
        (orders, self._orders), (frames, self._frames) = Pipe(False), Pipe(False)
        (results, results_end), (errors, errors_end) = Pipe(False), Pipe(False)
        theirs = (orders, frames, results_end, errors_end)
        descriptors = [end.fileno() for end in theirs]
        log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, os.pathsep.join(sys.path), *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        for end in theirs:
            end.close()
        self._answers: SimpleQueue[Outputs | NeurodetError] = SimpleQueue()
        relay = threading.Thread(
            target=_relay, args=(self.process, results, errors, log, self._answers), daemon=True
        )
        relay.start()
        self.close = weakref.finalize(self, _end, self.process, relay, self._orders, self._frames)
        _WORKERS.add(self)
        self._send(self._orders, spec)

    def exchange(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        """What comes out while each frame goes in. A few frames travel at once."""
        waiting = 0
        for frame in frames:
            self._send(self._frames, np.ascontiguousarray(frame))
            waiting += 1
            while waiting and (waiting >= IN_FLIGHT or not self._answers.empty()):
                waiting -= 1
                yield self._receive()
        for _ in range(waiting):
            yield self._receive()

    def disown(self) -> None:
        """In a fork, let go of the parent's worker without ending it or keeping it alive."""
        if self.close.detach():
            self._orders.close()
            self._frames.close()
        self._answers = SimpleQueue()
        self._answers.put(NeurodetError("a stream that began before a fork cannot go on after it"))

    def _send(self, pipe: Connection, message: Any) -> None:
        with contextlib.suppress(OSError):  # `_receive` then tells why the worker is gone
            pipe.send(message)

    def _receive(self) -> Outputs:
        if isinstance(answer := self._answers.get(), NeurodetError):
            self._answers.put(answer)
            raise answer
        return answer


def _disown_workers() -> None:
    for worker in _WORKERS:
        worker.disown()


_WORKERS: weakref.WeakSet[Worker] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)

_START = (
    "import os, sys; sys.path[:] = sys.argv[1].split(os.pathsep);"
    "from neurodet.backends.lava.worker import main; main(*map(int, sys.argv[2:]))"
)


def _relay(
    process: subprocess.Popen[bytes],
    results: Connection,
    errors: Connection,
    log: Any,
    answers: SimpleQueue[Any],
) -> None:
    """Pass results on until the worker reports a failure or is gone, then end its group."""
    with results, errors, log:
        try:
            while errors not in wait([results, errors]):
                answers.put(results.recv())
        except EOFError, OSError:
            pass
        _kill(process)
        try:
            cause = errors.recv()
        except EOFError, OSError:
            log.seek(0)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = f"its worker was killed or crashed ({last or 'no message'})"
        answers.put(NeurodetError(f"Lava stopped: {cause}"))


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _end(process: subprocess.Popen[bytes], relay: threading.Thread, *pipes: Connection) -> None:
    _kill(process)
    if relay is not threading.current_thread():
        relay.join()
    process.wait()
    for pipe in pipes:
        pipe.close()
