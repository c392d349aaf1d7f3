"""Writing files so that a crash or a full disk leaves the previous version intact."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neurodet.errors import NeurodetError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: Path, *inputs: Path) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    if path.is_dir():
        raise NeurodetError(f"{path} is a folder; name a file to write")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise NeurodetError(f"{path} is an input too; choose another name for the output")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise NeurodetError(f"cannot write {path}: {folder} is not a writable folder")
