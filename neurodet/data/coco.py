"""COCO JSON data sets, as COCO itself, Roboflow, CVAT and Label Studio lay them out."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from neurodet.data.classes import tidy
from neurodet.data.dataset import Dataset
from neurodet.data.finder import Finder
from neurodet.data.markings import Mark, Marking, Point, declared_size, placed
from neurodet.data.split_names import split_of, splits_in
from neurodet.errors import NeurodetError, reading
from neurodet.text import read_text


def read_coco(path: Path, finder: Finder) -> Dataset:
    with reading(path, "COCO JSON file"):
        content = json.loads(read_text(path))
        annotations = content.get("annotations", [])
        names = _names(content["categories"], {a["category_id"] for a in annotations})
        images = {image["id"]: image for image in content["images"]}
        if len(images) < len(content["images"]):
            raise NeurodetError(
                "two of its images share an id, so their boxes cannot be told apart"
            )
        if nameless := [key for key, image in images.items() if not image.get("file_name")]:
            raise NeurodetError(f"image {nameless[0]!r} has no `file_name`")
        marks = defaultdict(list)
        for annotation in annotations:
            image, category = annotation["image_id"], annotation["category_id"]
            if image not in images or category not in names:
                raise NeurodetError(
                    f"annotation {annotation.get('id')} refers to image {image!r} and category "
                    f"{category!r}, but the file does not list both"
                )
            marks[image].append(_mark(annotation, names[category]))
        files = finder.images([image["file_name"] for image in images.values()], _bases(path))
        markings = [
            Marking(path, file, marks[key], declared_size(image.get("width"), image.get("height")))
            for (key, image), file in zip(images.items(), files, strict=True)
        ]
        classes = tuple(dict.fromkeys(names.values()))
        return Dataset(classes, tuple(placed(markings, classes, finder.notes)))


def _names(listed: list[dict[str, Any]], used: set[int]) -> dict[Any, str]:
    """The real classes by id: Roboflow adds a category that is only the parent of the others."""
    if len({category["id"] for category in listed}) < len(listed):
        raise NeurodetError("two of its categories share an id")
    parents = {c.get("supercategory") for c in listed if int(c["id"])}
    real = (c for c in listed if int(c["id"]) or c["id"] in used or c["name"] not in parents)
    return {c["id"]: tidy(str(c["name"])) for c in sorted(real, key=lambda c: int(c["id"]))}


def _mark(annotation: dict[str, Any], name: str) -> Mark:
    try:
        x, y, w, h = map(float, annotation["bbox"])
    except TypeError, ValueError:
        raise NeurodetError(
            f"the bbox of annotation {annotation.get('id')} must be four numbers: x, y, width and "
            "height, with any angle in degrees as `rotation`"
        ) from None
    polygon = _polygon(annotation.get("segmentation"))
    mark = Mark(
        name, (x, y, x + w, y + h), polygon, crowd=bool(int(annotation.get("iscrowd") or 0))
    )
    attributes = annotation.get("attributes")
    extras = attributes | annotation if isinstance(attributes, dict) else annotation
    return mark.rotated(float(extras.get("rotation") or 0))


def _polygon(segmentation: Any) -> tuple[Point, ...]:
    """The outline, if it is in one piece. Training can do without a mask of any other form."""
    try:
        (piece,) = segmentation
        return tuple(map(tuple, np.array(piece, float).reshape(-1, 2).tolist()))
    except TypeError, ValueError:
        return ()


def _bases(path: Path) -> list[Path]:
    """Images lie in a folder named after the file's split, or else beside it or in `images`."""
    here, ending = path.absolute().parent, path.stem.rpartition("_")[2]
    splits, folders = splits_in(path.stem), []
    for base in (here, here.parent):
        nearby = sorted([*base.glob("*/"), *base.glob("images/*/")]) if splits else []
        own = [folder for folder in nearby if {split_of([folder.name])} == splits]
        for folder in (base / ending, base / "images" / ending, *own, base):
            folders += [folder, folder / "images", folder / "data"]
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]  # noqa: PTH112
