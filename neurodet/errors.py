"""The one exception that neurodet raises for anything a user can put right."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Never, NoReturn

_NO_MEMORY = re.compile(
    "out of memory|can't allocate memory|insufficient memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


class NeurodetError(Exception):
    """Bad input or a missing requirement. The message is one line and names the cause."""


def unsupported(cause: str) -> NeurodetError:
    """The refusal of a model, with the way on."""
    return NeurodetError(
        f"{cause}. What imports is convolutions, pointwise activations, pools, upsampling, adds, "
        "slices, concats and attention: give a detector made of those, or train one on your data "
        "with `neurodet train --model yolov7-tiny`"
    )


def not_plain(what: str) -> NeurodetError:
    """The refusal of a network with signed staircases, with the way to the other kind."""
    return NeurodetError(
        f"{what} needs a plain network, whose neurons are all QCFS with the same levels: "
        "make one with `neurodet convert --levels L`"
    )


def cannot(who: str, what: object) -> NeurodetError:
    """The refusal of an operation or a schedule, by its name."""
    layer = f", which layer {what.layer} has" if hasattr(what, "layer") else ""
    return NeurodetError(f"{who} does not handle {type(what).__name__}{layer}")


def unhandled(what: Never, who: str) -> NoReturn:
    """The end of a `match` on a type. Until `who` handles a new one, mypy refuses this call."""
    raise cannot(who, what)


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Blame any failure inside the block on the file being read.

    Parsers raise almost any exception type on a damaged file, so all are caught.
    """
    try:
        yield
    except NeurodetError as error:
        if str(path) in str(error):
            raise
        raise type(error)(f"{path}: {error}") from None
    except FileNotFoundError as error:
        raise NeurodetError(f"{error.filename or path}: no such file") from None
    except Exception as error:
        if lacks_memory(error):
            raise NeurodetError(f"out of memory while reading {path}") from error
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:200] or type(error).__name__
        raise NeurodetError(f"{path} is not a readable {what}: {cause}") from error


def present(path: str | Path) -> bool:
    """Unlike `Path.exists`, this does not take a locked folder for an empty one."""
    try:
        os.stat(path)  # noqa: PTH116
    except PermissionError:
        raise NeurodetError(f"{path}: no permission to open a folder that leads to it") from None
    except OSError, ValueError:
        return False
    return True


def lacks_memory(error: Exception) -> bool:
    """PyTorch and OpenCV say so only in the words of their own exceptions."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except NeurodetError:
        raise
    except Exception as error:
        if not lacks_memory(error):
            raise
        raise NeurodetError("out of memory; try a smaller input size or batch") from error
