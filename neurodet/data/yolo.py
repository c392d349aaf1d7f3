"""YOLO data sets: a `data.yaml` or Darknet's `obj.data`, which names the classes and the splits."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from neurodet import limits
from neurodet.data.classes import numbered, read_classes, tidy
from neurodet.data.dataset import Dataset, Sample
from neurodet.data.finder import Finder, portable
from neurodet.data.listing import images_in
from neurodet.data.rows import read_yolo_rows
from neurodet.data.split_names import MissingSplitError, NoSplitError, meaning, spellings
from neurodet.errors import NeurodetError, reading
from neurodet.text import read_lines, read_text

Config = dict[str, Any]


def read_yolo(path: Path, split: str, finder: Finder) -> Dataset:
    darknet = path.suffix.lower() == ".data"
    with reading(path, "Darknet data file" if darknet else "data.yaml"):
        config = _darknet_config(path) if darknet else _yaml_config(path)
        root = portable(config.get("path", ""))
        homes = [path.parent, finder.folder] if darknet else [path.parent]
        if darknet or path.absolute().parent.name == "data":
            homes += [path.absolute().parent.parent]  # where Darknet, YOLOv5 and YOLOv7 are run
        bases = list(dict.fromkeys([*(home / root for home in homes), *homes]))
        classes = _classes(config, finder, bases)
        if not (entries := _entries(config, split)):
            raise NoSplitError(f"it has no `{split}` split")
        images = [image for entry in entries for image in _images(entry, finder, bases, root)]
        keypoint_values = math.prod(map(int, config.get("kpt_shape") or [0]))
    files = finder.labels(images, [".txt"])
    finder.note_orphans(files)
    labels = {i: read_yolo_rows(file, len(classes), keypoint_values) for i, file in files.items()}
    samples = tuple(Sample(image, labels.get(image, ())) for image in images)
    in_name_only = meaning(split) != "train" and entries == _entries(config, "train")
    return Dataset(classes, samples, split=None if in_name_only else split)


def _entries(config: Config, split: str) -> list[str]:
    entries: Any = next((config[name] for name in spellings(split) if config.get(name)), [])
    return entries if isinstance(entries, list) else [entries]


def _yaml_config(path: Path) -> Config:
    # The base loader keeps every scalar as text, so a class named `no` or `01` survives.
    config = yaml.load(read_text(path), yaml.BaseLoader)
    if not isinstance(config, dict):
        raise NeurodetError("it should map `names`, `train` and `val` to values")
    return {k.lower(): value for k, value in config.items() if value not in ("null", "~", "None")}


def _darknet_config(path: Path) -> Config:
    pairs = (line.partition("=") for line in read_lines(path) if line[0] not in "#;")
    config = {
        key.strip().lower(): re.sub(r"\s#.*", "", value).strip(" \t\"'") for key, _, value in pairs
    }
    return config | {"nc": config.get("classes")}


def _classes(config: Config, finder: Finder, bases: list[Path]) -> tuple[str, ...]:
    names, declared = config.get("names"), config.get("nc")
    if not (names or declared):
        raise NeurodetError("it gives neither the `names` of its classes nor their number")
    if not names:
        limits.check("the number of classes", int(declared or 0), limits.CLASSES)
        return numbered(int(declared or 0))
    if isinstance(names, str):
        if not (file := finder.find(names, bases)):
            raise NeurodetError(f"`names` must be a list of classes or a file, and {names} is not")
        names = list(read_classes(file))
    if isinstance(names, dict):
        by_number = {int(number): name for number, name in names.items()}
        if sorted(by_number) != list(range(len(by_number))):
            raise NeurodetError("`names` must number the classes from 0 without gaps")
        names = [by_number[number] for number in sorted(by_number)]
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise NeurodetError("`names` must be a list or a numbered mapping of names, none blank")
    if float(declared or len(names)) != len(names):
        raise NeurodetError(f"it declares {declared} classes, but `names` has {len(names)}")
    return tuple(map(tidy, names))


def _images(entry: str, finder: Finder, bases: list[Path], root: Path) -> list[Path]:
    """The images of a folder, or of a file that lists them."""
    if not (place := finder.find(entry, bases, root)):
        raise MissingSplitError(f"{entry} was not found, as written or under {finder.folder}")
    if place.is_dir():
        return images_in(place, finder.notes)
    with reading(place, "list of images"):
        return finder.images(read_lines(place), [place.parent, *bases])
