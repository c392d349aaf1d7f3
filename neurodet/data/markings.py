"""Labels in pixels, and which pixels those are when a label file and its image differ in size."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from neurodet.data.dataset import Box, Label, Sample, clipped
from neurodet.data.header import Header, read_header
from neurodet.errors import NeurodetError, reading
from neurodet.text import count, some

Size = tuple[float, float]
Point = tuple[float, float]

SLACK = 0.05
"""How far outside its image a box may stray, as a share of the side."""


@dataclass(frozen=True)
class Mark:
    """One object, in pixels."""

    name: str
    box: Box
    polygon: tuple[Point, ...] = ()
    difficult: bool = False
    crowd: bool = False

    def __post_init__(self) -> None:
        clipped(*self.box)

    def rotated(self, degrees: float) -> Mark:
        """Turned clockwise about its centre."""
        if not degrees:
            return self
        x1, y1, x2, y2 = self.box
        centre = complex(x1 + x2, y1 + y2) / 2
        turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
        corners = [
            centre + (complex(*corner) - centre) * turn
            for corner in ((x1, y1), (x2, y1), (x2, y2), (x1, y2))
        ]
        polygon = tuple((corner.real, corner.imag) for corner in corners)
        return replace(self, box=bounds(polygon), polygon=polygon)

    def fits(self, size: Size) -> bool:
        return self.box[2] <= size[0] * (1 + SLACK) and self.box[3] <= size[1] * (1 + SLACK)


@dataclass(frozen=True)
class Marking:
    """What a label file says about one image."""

    file: Path
    image: Path
    marks: Sequence[Mark]
    size: Size | None = None


@dataclass(frozen=True)
class _Frame:
    """The pixels that marks are in: their size, and EXIF's code for turning them upright."""

    size: Size
    orientation: int = 1

    def share(self, point: Point) -> Point:
        x, y = point[0] / self.size[0], point[1] / self.size[1]
        if self.orientation == 1:
            return x, y
        return {5: (y, x), 6: (1 - y, x), 7: (1 - y, 1 - x), 8: (y, 1 - x)}[self.orientation]


def bounds(points: Sequence[Point]) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def declared_size(width: object, height: object) -> Size | None:
    """Some tools write zeros, or nothing."""
    size = float(str(width or 0)), float(str(height or 0))
    if not all(0 <= side < math.inf for side in size):
        raise NeurodetError(f"an image has a size of {size[0]:g}x{size[1]:g}")
    return size if all(size) else None


def placed(markings: Sequence[Marking], classes: Sequence[str], notes: list[str]) -> list[Sample]:
    """A sample for each marking, with its marks as shares of the upright image."""
    frames = _frames(markings, notes)
    _check_reach(markings, frames, notes)
    numbers = {name: i for i, name in enumerate(classes)}

    def label(mark: Mark, frame: _Frame) -> Label:
        box = clipped(*bounds([frame.share(mark.box[:2]), frame.share(mark.box[2:])]))
        polygon = tuple(map(frame.share, mark.polygon))
        return Label(numbers[mark.name], box, polygon, mark.difficult, mark.crowd)

    return [
        Sample(marking.image, tuple(dict.fromkeys(label(mark, frame) for mark in marking.marks)))
        for marking, frame in zip(markings, frames, strict=True)
    ]


def _frames(markings: Sequence[Marking], notes: list[str]) -> list[_Frame]:
    frames = {}
    differing: dict[bool, dict[int, tuple[Marking, Size, Header]]] = {True: {}, False: {}}
    for i, marking in enumerate(markings):
        header, size = _header(marking), marking.size
        frames[i] = _Frame(size or (header.size if header else (math.inf, math.inf)))
        if header and size and math.dist(size, header.size) > 1.5:
            turned = (size[0] - size[1]) * (header.size[0] - header.size[1]) < 0
            differing[turned][i] = marking, size, header
    for turned, cases in differing.items():
        if cases:
            frames.update(zip(cases, _settled(list(cases.values()), turned, notes), strict=True))
    return list(frames.values())


def _header(marking: Marking) -> Header | None:
    """An image that cannot be read is reported when it is needed."""
    if marking.marks:
        image = marking.image
        with suppress(NeurodetError), reading(image, "image"), image.open("rb") as file:
            return read_header(file)
    return None


def _settled(
    cases: list[tuple[Marking, Size, Header]], turned: bool, notes: list[str]
) -> list[_Frame]:
    """The frames of images whose declared size is wrong. One tool made them, so all go alike."""
    fit_image = all(m.fits(header.size) for marking, _, header in cases for m in marking.marks)
    fit_declared = all(m.fits(size) for marking, size, _ in cases for m in marking.marks)
    by_exif = all(header.orientation in (5, 6, 7, 8) for *_, header in cases)
    scales = [(header.size[0] / w, header.size[1] / h) for _, (w, h), header in cases]
    resized = all(math.isclose(x, y, rel_tol=0.02) for x, y in scales)
    enlarged = all(x > 1 for x, _ in scales)

    marking, size, header = cases[0]
    mismatch = (
        f"{marking.file} gives {marking.image.name} a size of {size[0]:g}x{size[1]:g}, but upright "
        f"it is {header.size[0]}x{header.size[1]}"
        + (f" ({len(cases):,} images differ so)" if len(cases) > 1 else "")
    )
    if fit_image and not fit_declared:
        notes.append(f"{mismatch}. The boxes fit only the images, so the given sizes are ignored")
        return [_Frame(header.size) for *_, header in cases]
    if fit_declared and not fit_image and turned and by_exif:
        notes.append(f"{mismatch}. The boxes are turned upright, as the images are by their EXIF")
        return [_Frame(size, header.orientation) for _, size, header in cases]
    if fit_declared and resized and (enlarged or not fit_image):
        notes.append(f"{mismatch}. The boxes are resized to the images")
        return [_Frame(size) for _, size, _ in cases]
    raise NeurodetError(
        f"{mismatch}, and the boxes do not show which they are in: give them in the upright "
        "image's pixels, with its width and height"
    )


def _check_reach(markings: Sequence[Marking], frames: list[_Frame], notes: list[str]) -> None:
    marks = [
        (marking, mark, frame)
        for marking, frame in zip(markings, frames, strict=True)
        for mark in marking.marks
    ]
    if marks and all(mark.fits((1, 1)) for _, mark, _ in marks):
        raise NeurodetError(
            f"{marks[0][0].file} has boxes between 0 and 1: multiply them by the image's size"
        )
    stray = [marking for marking, mark, frame in marks if not mark.fits(frame.size)]
    images = some(list(dict.fromkeys(marking.image.name for marking in stray)))
    if len(stray) > max(2, len(marks) / 4):
        raise NeurodetError(
            f"{stray[0].file}: {len(stray):,} of {len(marks):,} boxes reach far outside their "
            f"images, in {images}: they seem to be for images of another size"
        )
    if stray:
        notes.append(f"Cut {count(len(stray), 'label')} that reach far outside {images}")
