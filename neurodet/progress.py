"""Progress bars and notes. Both go to standard error, so standard output stays clean."""

import os
import sys
from collections.abc import Generator, Iterable

from neurodet.text import printable


def leading() -> bool:
    """Whether this process speaks for the job: it is alone, or rank 0 under torchrun."""
    return os.environ.get("RANK", "0") == "0"


def note(message: str) -> None:
    if leading():
        print(printable(message), file=sys.stderr, flush=True)


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Generator[T]:
    """Iterate with a bar when someone is watching a terminal."""
    if not (leading() and sys.stderr.isatty()):
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress

    # Rich would otherwise divert standard output to the terminal, even when it goes to a file.
    console, divert = Console(stderr=True), sys.stdout.isatty()
    with Progress(console=console, transient=True, redirect_stdout=divert) as progress:
        yield from progress.track(items, total, description=description)


def note_unused(file: object, **options: object) -> None:
    """Say which of the options that were given have no effect on a file."""
    for name in (name for name, value in options.items() if value):
        note(f"--{name} does not apply to {file}, so it is not used")
