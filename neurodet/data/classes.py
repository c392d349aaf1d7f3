"""Class names: reading a list of them, and matching a data set's to a model's."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from neurodet.errors import NeurodetError, reading
from neurodet.text import read_text

_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
OTHER_SPELLING = _VOC_TO_COCO | {coco: voc for voc, coco in _VOC_TO_COCO.items()}
"""Darknet lists COCO's classes in VOC's words."""


def tidy(name: str) -> str:
    """Names that look the same are one class, however their spaces and accents are encoded."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def read_classes(path: Path) -> tuple[str, ...]:
    """One name a line. A class's number is that of its line."""
    with reading(path, "list of class names"):
        names = tuple(map(tidy, read_text(path).rstrip().splitlines()))
        if "" in names:
            raise NeurodetError(
                f"line {names.index('') + 1} is blank, and may or may not count as a class: "
                "remove it, or give it a name"
            )
        return names


def numbered(count: int) -> tuple[str, ...]:
    """The names of classes that have none."""
    return tuple(map(str, range(count)))


def matched(data: Sequence[str], model: Sequence[str]) -> dict[int, int]:
    """For each of the data's classes that the model has by name, its number there."""
    numbers, model = {}, list(map(tidy, model))
    for i, name in enumerate(map(tidy, data)):
        other = OTHER_SPELLING.get(name)
        if name in model:
            numbers[i] = model.index(name)
        elif other in model and other not in data:
            numbers[i] = model.index(other)
    return numbers
