"""Users' text on its way in and out, and the small phrases that messages share."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from neurodet.errors import NeurodetError


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise NeurodetError(f"{path} is not UTF-8 text: save it again as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_table(path: Path) -> list[list[str]]:
    """The rows of a CSV file that are not blank, whichever delimiter a spreadsheet gave it."""
    lines = [line for line in read_text(path).splitlines() if not line.startswith(("sep=", "#"))]
    delimiter = re.findall("[,;\t]", "\n".join([*lines, ","]))[0]
    return [row for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip()]


def printable(line: str) -> str:
    """Control characters in users' names stay text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def some(items: Sequence[object], most: int = 3) -> str:
    """The first few items, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
