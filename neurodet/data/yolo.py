"""YOLO data sets: a `data.yaml`, and a text file of boxes or polygons for each image."""

from pathlib import Path
from typing import Any

import yaml

from neurodet.data.dataset import Dataset, Label, Sample, clipped, spellings
from neurodet.data.images import images_in
from neurodet.errors import NeurodetError, reading

SLACK = 0.05
"""How far outside 0..1 a coordinate may stray before it is taken for pixels."""


def read_yolo(path: Path, split: str) -> Dataset:
    with reading(path, "data.yaml"):
        # The base loader keeps every scalar as text, so a class named `no` or `01` survives.
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)
        if not isinstance(config, dict):
            raise NeurodetError("it should map `names`, `train` and `val` to values")
        classes = _classes(config)
        entries = next((config[name] for name in spellings(split) if config.get(name)), None)
        if entries is None:
            raise NeurodetError(f"it has no `{split}` split: add a line `{split}: FOLDER`")
        root = path.parent / _portable(config.get("path", ""))
        entries = entries if isinstance(entries, list) else [entries]
        images = [image for entry in entries for image in _images(entry, root, path.parent)]
    return Dataset(classes, tuple(Sample(image, _labels(image, len(classes))) for image in images))


def read_labels(path: Path, classes: int) -> tuple[Label, ...]:
    """The objects in one label file. A repeated row counts once."""
    labels = []
    with reading(path, "label file"):
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            try:
                labels += [_label(line.split(), classes)] if line.strip() else []
            except (ValueError, NeurodetError) as error:
                raise NeurodetError(f"{path}, line {number}: {error}") from None
    return tuple(dict.fromkeys(labels))


def _label(fields: list[str], classes: int) -> Label:
    category, *values = map(float, fields)
    if not (category.is_integer() and 0 <= category < classes):
        raise ValueError(f"class {fields[0]} is not one of 0 to {classes - 1}")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"expected a class and then a box or a polygon, not {len(fields)} values")
    if stray := [value for value in values if not -SLACK <= value <= 1 + SLACK]:
        raise ValueError(f"{stray[0]:g} is outside 0 to 1: divide pixels by the image's size")
    if len(values) == 4:
        x, y, w, h = values
        return Label(int(category), clipped(x - w / 2, y - h / 2, x + w / 2, y + h / 2))
    xs, ys = values[0::2], values[1::2]
    box = clipped(min(xs), min(ys), max(xs), max(ys))
    return Label(int(category), box, tuple(zip(xs, ys, strict=True)))


def _classes(config: dict[str, Any]) -> tuple[str, ...]:
    names = config["names"]
    if isinstance(names, dict):
        numbered = {int(number): name for number, name in names.items()}
        if sorted(numbered) != list(range(len(numbered))):
            raise NeurodetError("`names` must number the classes from 0 without gaps")
        names = [numbered[number] for number in sorted(numbered)]
    if not (isinstance(names, list) and names and all(isinstance(n, str) for n in names)):
        raise NeurodetError("`names` must be a list or a numbered mapping of class names")
    if float(config.get("nc") or len(names)) != len(names):
        raise NeurodetError(f"`nc` is {config['nc']}, but `names` has {len(names)} classes")
    return tuple(names)


def _portable(entry: str) -> Path:
    return Path(entry.strip().replace("\\", "/")).expanduser()


def _images(entry: str, root: Path, home: Path) -> list[Path]:
    relative = _portable(entry)
    # Roboflow writes `../train/images` for a folder beside the file, and `path:` often names
    # the place where the data set was made. What lies beside the file is tried first for `..`,
    # lest a neighbouring data set be read.
    beside = home.joinpath(*(part for part in relative.parts if part != ".."))
    places = [beside, root / relative] if root == home else [root / relative, beside]
    place = next((place for place in places if place.exists()), None)
    if place is None:
        raise NeurodetError(f"{root / relative} does not exist")
    if place.is_dir():
        return images_in(place)
    lines = [_portable(line) for line in place.read_text("utf-8-sig").splitlines() if line.strip()]
    return [
        place.parent / line if (place.parent / line).exists() else root / line for line in lines
    ]


def _labels(image: Path, classes: int) -> tuple[Label, ...]:
    """From the image's twin under `labels` in place of the last `images`, or else beside it."""
    beside = image.with_suffix(".txt")
    above, found, below = beside.absolute().as_posix().rpartition("/images/")
    for file in (Path(f"{above}/labels/{below}"), beside) if found else (beside,):
        if file.exists():
            return read_labels(file, classes)
    return ()
