"""The one rule for writing.

A command may replace only its own earlier output: the same kind of file and, where it chose the
name itself, one from the same source. Anything else takes `force`, and an input is never replaced.
A file is replaced only by a complete one. It keeps its permissions, and a link is written through.
"""

import hashlib
import mmap
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from neurodet.errors import NeurodetError

STAMP = "neurodet source "


@dataclass(frozen=True)
class Kind:
    """A kind of file that a command writes."""

    name: str
    signs: tuple[bytes, ...]
    """What every such file holds. Without any, no file is taken for one."""
    suffixes: tuple[str, ...] = ()
    """How its name may end, if that matters."""
    whole: bool = False
    """Whether it holds nothing but its signs."""

    def includes(self, path: Path) -> bool:
        if self.whole and path.stat().st_size != sum(map(len, self.signs)):
            return False
        return bool(self.signs) and _holds(path, self.signs)


@dataclass(frozen=True)
class Output:
    """A file that a command means to write."""

    path: Path
    kind: Kind
    force: bool = False
    source: tuple[Path | str, ...] = ()
    """The files and settings that it is made from."""
    named_by_user: bool = True

    @property
    def stamp(self) -> str:
        """Text for the file to carry, which tells its source again and gives no path away."""
        folder = _real(self.path).parent
        parts = [
            os.path.relpath(_real(s), folder) if isinstance(s, Path) else s for s in self.source
        ]
        return STAMP + hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def write(self, content: bytes) -> None:
        with self.draft() as draft:
            draft.write_bytes(content)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        with atomic(self.path) as draft:
            yield draft
            self.check_replaceable()  # something may have taken the name during the work

    def check_replaceable(self) -> None:
        path = self.path
        if self.force or not path.exists() or not path.stat().st_size:
            return
        if not self.kind.includes(path):
            objection = f"is not {self.kind.name}"
        elif not (self.named_by_user or _holds(path, [self.stamp.encode()])):
            objection = "is not known to come from the same source"
        else:
            return
        raise NeurodetError(
            f"{path} exists, and {objection}: write somewhere else, or add --force to replace it"
        )


def claim(outputs: Iterable[Output], inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before any work, each output that breaks the rule or cannot be written."""
    outputs = list(outputs)
    taken = {_identity(output.path): output.path for output in outputs if output.path.exists()}
    for source in filter(None, inputs) if taken else ():
        if Path(source).exists() and (path := taken.get(_identity(Path(source)))):
            raise NeurodetError(
                f"{path} is an input too, which not even --force replaces: write somewhere else"
            )
    for output in outputs:
        _check_name(output.path, output.kind)
        output.check_replaceable()


def _check_name(path: Path, kind: Kind) -> None:
    if path.is_dir():
        raise NeurodetError(f"{path} is a folder; name a file to write")
    if path.exists() and not path.is_file():
        raise NeurodetError(f"{path} is a device or a pipe; name a file to write")
    if kind.suffixes and path.suffix.lower() not in kind.suffixes:
        raise NeurodetError(
            f"{path} is no name for {kind.name}, with or without --force: it must end in "
            + " or ".join(filter(None, kind.suffixes))
        )
    folder = next(parent for parent in _real(path).parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise NeurodetError(f"cannot write {path}: {folder} is not a writable folder")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it replaces `path` only if the block succeeds."""
    target = _real(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".neurodet-{secrets.token_hex(4)}{path.suffix}")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    shutil.copymode(old, new)


def _holds(path: Path, signs: Iterable[bytes]) -> bool:
    if not (path.is_file() and path.stat().st_size and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(sign) >= 0 for sign in signs)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
