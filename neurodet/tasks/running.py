"""Detecting objects in image files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurodet.data.images import SUFFIXES, expand, read_image
from neurodet.detection.drawing import annotated
from neurodet.detection.model import Detection
from neurodet.detection.selection import Selection
from neurodet.errors import NeurodetError
from neurodet.files import atomic
from neurodet.progress import track
from neurodet.tasks.loading import ModelOrPath, opened


@dataclass(frozen=True)
class Result:
    image: Path
    detections: list[Detection]
    error: str | None = None
    """Why the image could not be read."""

    def to_json(self) -> dict[str, Any]:
        return {"image": str(self.image), "detections": [d.to_json() for d in self.detections]}


def run(
    model: ModelOrPath,
    images: str | Path | Iterable[str | Path],
    save: str | Path | None = None,
    confidence: float = Selection.confidence,
    iou: float = Selection.iou,
    **how: Any,
) -> Iterator[Result]:
    """The detections in each image or folder of images, in order.

    An unreadable image gives a result with an `error`, and the rest go on. `save` is a folder for
    annotated copies.
    """
    files = expand(map(Path, [images] if isinstance(images, str | Path) else images))
    copies, detector = _copies(files, Path(save)) if save and files else {}, opened(model)
    results = track(
        detector.find(files, Selection(confidence, iou), **how), "Detecting", len(files)
    )
    for found, file in zip(results, files, strict=True):
        if isinstance(found, NeurodetError):
            yield Result(file, [], str(found))
            continue
        detections = detector.named(found.boxes)
        if copies:
            with atomic(copies[file]) as draft:
                quality = {"quality": 92} if draft.suffix.lower() in (".jpg", ".jpeg") else {}
                annotated(read_image(file), detections).save(draft, None, **quality)
        yield Result(file, detections)


def _copies(files: list[Path], folder: Path) -> dict[Path, Path]:
    """Copies keep their paths below the images' common folder, so that no two share a name."""
    places = {file: Path(os.path.abspath(file)) for file in files}  # noqa: PTH100
    common = os.path.commonpath([place.parent for place in places.values()])
    copies = {file: folder / place.relative_to(common) for file, place in places.items()}
    for file, copy in copies.items():
        if copy.suffix.lower() not in SUFFIXES:
            copies[file] = copy.with_name(f"{copy.name}.png")
    if {file.resolve() for file in files} & {copy.resolve() for copy in copies.values()}:
        raise NeurodetError(f"saving in {folder} would replace the images; choose another folder")
    return copies
