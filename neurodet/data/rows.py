"""Text files with a row for each object: YOLO's, and OPIXray's."""

import re
from collections.abc import Callable
from pathlib import Path

from neurodet.data.classes import tidy
from neurodet.data.dataset import Label, clipped
from neurodet.data.markings import SLACK, Mark, Marking, bounds
from neurodet.errors import NeurodetError, reading
from neurodet.text import read_text

_OPIXRAY_ROW = re.compile(r"\s*(?:.+?\.[A-Za-z]{3,4}|\S+)\s+(\S.*?)((?:\s+[-+.\deE]+){4})\s*")
"""The image's name, the class, and two corners in pixels."""


def read_yolo_rows(path: Path, classes: int, keypoint_values: int = 0) -> tuple[Label, ...]:
    """A repeated row counts once. `keypoint_values` follow each box, and are not needed."""
    labels = _rows(path, lambda line: _yolo_label(line.split(), classes, keypoint_values))
    return tuple(dict.fromkeys(labels))


def is_opixray(path: Path) -> bool:
    """Whether a file's rows name their classes, where YOLO's are all numbers."""
    with reading(path, "label file"):
        first = read_text(path).lstrip().partition("\n")[0]
    return bool(_OPIXRAY_ROW.fullmatch(first) and re.search(r"[^-+.\deE\s]", first))


def read_opixray(path: Path, image: Path) -> Marking:
    return Marking(path, image, _rows(path, _opixray_mark))


def _rows[T](path: Path, parse: Callable[[str], T]) -> list[T]:
    rows = []
    with reading(path, "label file"):
        for number, line in enumerate(read_text(path).splitlines(), 1):
            try:
                rows += [parse(line)] if line.strip() else []
            except (ValueError, NeurodetError) as error:
                raise NeurodetError(f"{path}, line {number}: {error}") from None
    return rows


def _opixray_mark(line: str) -> Mark:
    if not (row := _OPIXRAY_ROW.fullmatch(line)):
        raise ValueError("expected the image's name, a class, and x1 y1 x2 y2")
    x1, y1, x2, y2 = map(float, row[2].split())
    return Mark(tidy(row[1]), (x1, y1, x2, y2))


def _yolo_label(fields: list[str], classes: int, keypoint_values: int) -> Label:
    category, *values = map(float, fields)
    if not (category.is_integer() and 0 <= category < classes):
        raise ValueError(f"class {fields[0]} is not one of 0 to {classes - 1}")
    if keypoint_values and len(values) not in (4, 4 + keypoint_values):
        raise ValueError(f"`kpt_shape` asks for {5 + keypoint_values} values, not {len(fields)}")
    values = values[:4] if keypoint_values else values
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"expected a class and then a box or a polygon, not {len(fields)} values")
    if stray := [value for value in values if not -SLACK <= value <= 1 + SLACK]:
        raise ValueError(f"{stray[0]:g} is outside 0 to 1: divide pixels by the image's size")
    if len(values) == 4:
        x, y, w, h = values
        return Label(int(category), clipped(x - w / 2, y - h / 2, x + w / 2, y + h / 2))
    polygon = tuple(zip(values[0::2], values[1::2], strict=True))
    return Label(int(category), clipped(*bounds(polygon)), polygon)
