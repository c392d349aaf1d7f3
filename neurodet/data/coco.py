"""COCO JSON data sets, as COCO itself and Roboflow lay them out."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from neurodet.data.dataset import Dataset, Label, Sample, clipped
from neurodet.errors import NeurodetError, reading


def read_coco(path: Path) -> Dataset:
    with reading(path, "COCO JSON file"):
        content = json.loads(path.read_bytes())
        annotations = content["annotations"]
        categories = _categories(content["categories"], {a["category_id"] for a in annotations})
        index = {category["id"]: i for i, category in enumerate(categories)}
        images = {image["id"]: image for image in content["images"]}
        labels = defaultdict(list)
        for annotation in annotations:
            image, category = annotation["image_id"], annotation["category_id"]
            if image not in images or category not in index:
                raise NeurodetError(
                    f"annotation {annotation.get('id')} refers to image {image!r} and category "
                    f"{category!r}, but the file does not list both"
                )
            labels[image].append(_label(annotation, images[image], index[category]))
        files = {key: image["file_name"].replace("\\", "/") for key, image in images.items()}
        folder = _image_folder(path, next(iter(files.values()), ""))
        samples = (Sample(folder / files[key], tuple(dict.fromkeys(labels[key]))) for key in files)
        return Dataset(tuple(str(category["name"]) for category in categories), tuple(samples))


def _categories(listed: list[dict[str, Any]], used: set[int]) -> list[dict[str, Any]]:
    """The real classes: Roboflow adds a category that is only the parent of the others."""
    parents = {c.get("supercategory") for c in listed if int(c["id"])}
    real = (c for c in listed if int(c["id"]) or c["id"] in used or c["name"] not in parents)
    return sorted(real, key=lambda category: int(category["id"]))


def _label(annotation: dict[str, Any], image: dict[str, Any], category: int) -> Label:
    width, height = float(image["width"]), float(image["height"])
    if not 0 < min(width, height) <= max(width, height) < math.inf:
        raise NeurodetError(f"image {image['id']} has a size of {width:g}x{height:g}")
    x, y, w, h = map(float, annotation["bbox"])
    box = clipped(x / width, y / height, (x + w) / width, (y + h) / height)
    pieces = annotation.get("segmentation")
    points = pieces[0] if isinstance(pieces, list) and len(pieces) == 1 else []
    polygon = tuple((x / width, y / height) for x, y in zip(points[::2], points[1::2], strict=True))
    return Label(category, box, polygon, crowd=bool(int(annotation.get("iscrowd", 0))))


def _image_folder(path: Path, example: str) -> Path:
    """Images lie beside the file, or in a folder named like `instances_val2017.json` ends."""
    here, split = path.absolute().parent, path.stem.rpartition("_")[2]
    names = ("", split, f"images/{split}", "images", "data")
    for folder in (base / name for base in (here, here.parent) for name in names):
        if (folder / example).exists():
            return folder
    raise NeurodetError(f"its image {example} is not beside it, nor under `{split}` or `images`")
