"""The one exception that neurodet raises for anything a user can put right."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class NeurodetError(Exception):
    """Bad input or a missing requirement. The message is one line and names the cause."""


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
        raise NeurodetError(f"{path}: {error}") from None
    except FileNotFoundError as error:
        raise NeurodetError(f"{error.filename or path}: no such file") from None
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:200] or type(error).__name__
        raise NeurodetError(f"{path} is not a readable {what}: {cause}") from error
