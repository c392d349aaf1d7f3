"""How many threads to use, and an ordered map over them."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

_thread = threading.local()


def _spare_a_fork_from_hanging() -> None:
    """A forked child would wait forever for the OpenMP threads that its parent's PyTorch had."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare_a_fork_from_hanging)


def thread_count() -> int:
    """`OMP_NUM_THREADS`, which PyTorch obeys too, or else every core that we may use.

    Inside `parallel_map` it is 1, because the other threads are busy too.
    """
    if hasattr(_thread, "mapping"):
        return 1
    if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(setting))
    return os.process_cpu_count() or 1


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on several threads. It reads only a few items ahead."""
    items = iter(items)
    first = list(islice(items, 2 if threads > 1 else 0))
    if len(first) < 2:
        yield from map(function, chain(first, items))
        return
    with ThreadPoolExecutor(threads, "neurodet", setattr, (_thread, "mapping", True)) as pool:
        yield from pool.map(function, chain(first, items), buffersize=2 * threads)
