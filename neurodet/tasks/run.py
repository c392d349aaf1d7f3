"""Detecting objects in image files."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

from PIL import Image

from neurodet.arguments import public
from neurodet.data.images import page_of, read_image, with_pages
from neurodet.data.listing import PICTURE, SUFFIXES, VIDEO_SUFFIXES, expand
from neurodet.data.planes import MONO, RGB
from neurodet.detection.drawing import annotated
from neurodet.detection.model import Detection, Model
from neurodet.detection.options import RunOptions
from neurodet.detection.selection import Selection
from neurodet.errors import NeurodetError
from neurodet.files import Output, claim
from neurodet.progress import track
from neurodet.tasks.load import ModelOrPath, opened


@dataclass(frozen=True)
class Result:
    image: Path
    detections: list[Detection]
    error: str | None = None
    """Why the image could not be read."""

    def to_json(self) -> dict[str, Any]:
        return {"image": str(self.image), "detections": [d.to_json() for d in self.detections]}


@public
def run(
    model: ModelOrPath,
    images: str | Path | Iterable[str | Path],
    save: str | Path | None = None,
    confidence: float = Selection.confidence,
    iou: float = Selection.iou,
    *,
    force: bool = False,
    backend: str | None = None,
    schedule: str | None = None,
    steps: int | None = None,
    per_layer: bool = False,
    host_layers: int = 0,
) -> Iterator[Result]:
    """The detections in each image or folder of images, in order.

    An unreadable image gives a result with an `error`, and the rest go on. `save` is a folder for
    annotated copies, each of which is written as its result is taken.
    """
    options = RunOptions.of(backend, schedule, steps, per_layer, host_layers)
    selection, detector = Selection(confidence, iou), opened(model)
    # A TIFF's pages are images, unless they are the model's channels.
    paged = with_pages if detector.blueprint.channels in (MONO, RGB) else iter
    if isinstance(images, Iterator) and not save:  # which may write one file again and again
        stream = (page for image in images for page in paged(_files([image])))
        return _results(detector, stream, {}, selection, options)
    given = [images] if isinstance(images, str | os.PathLike) else list(images)
    files, copies = _files(given), {}
    if save and isinstance(images, Iterator) and len(set(files)) < len(files):
        raise NeurodetError("a file comes twice, and its copies would share a name: drop `save`")
    if save and files:
        files = _without_copies(files, Path(save), given)
    pages = list(paged(files))
    if save and files:
        copies = picture_outputs(pages, Path(save), force)
        claim(copies.values(), files)
    return _results(detector, pages, copies, selection, options)


def _files(given: list[Any]) -> list[Path]:
    files = expand(given)
    if videos := [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]:
        raise NeurodetError(f"{videos[0]} is a video: write `neurodet.watch` for those")
    return files


def picture_outputs(files: list[Path], folder: Path, force: bool) -> dict[Path, Output]:
    """Copies keep their paths below the images' common folder, so that no two share a name."""
    if folder.suffix.lower() in (*SUFFIXES, *VIDEO_SUFFIXES) and not folder.is_dir():
        raise NeurodetError(f"pictures are saved into a folder, and {folder} is a file's name")
    places = {file: Path(os.path.abspath(file)) for file in files}  # noqa: PTH100
    common = os.path.commonpath([place.parent for place in places.values()])
    outputs = {}
    for file, place in places.items():
        copy = folder / place.relative_to(common)
        if copy.suffix.lower() not in SUFFIXES or page_of(copy)[1] is not None:
            copy = copy.with_name(f"{copy.name}.png")
        outputs[file] = Output(copy, PICTURE, force, (file,), named_by_user=False)
    return outputs


def _without_copies(files: list[Path], folder: Path, given: list[Any]) -> list[Path]:
    """`run . --save found` must not take its earlier pictures for more images."""
    folder = folder.resolve()
    if not folder.exists() or any(Path(path).resolve().is_relative_to(folder) for path in given):
        return files
    return [f for f in files if not (f.resolve().is_relative_to(folder) and PICTURE.includes(f))]


def _results(
    model: Model,
    files: Iterable[Path],
    copies: dict[Path, Output],
    selection: Selection,
    options: RunOptions,
) -> Iterator[Result]:
    total = len(files) if isinstance(files, list) else None
    files, names = tee(files) if total is None else (files, files)
    results = track(model.find(files, selection, options), "Detecting", total)
    for found, file in zip(results, names, strict=True):
        if isinstance(found, NeurodetError):
            yield Result(file, [], str(found))
            continue
        detections = model.named(found.boxes)
        if copies:
            _save(annotated(read_image(file), detections), copies[file])
        yield Result(file, detections)


def _save(picture: Image.Image, output: Output) -> None:
    """The stamp follows the pixels. Every viewer skips it there, and an editor drops it."""
    kind = Image.registered_extensions()[output.path.suffix.lower()]
    picture.save(buffer := io.BytesIO(), kind, **({"quality": 92} if kind == "JPEG" else {}))
    output.write(buffer.getvalue() + output.stamp.encode())
