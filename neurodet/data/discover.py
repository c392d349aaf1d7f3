"""From the path that a user gives to the reader for its format."""

import re
from pathlib import Path

from neurodet.data.coco import read_coco
from neurodet.data.dataset import Dataset, Sample, spellings
from neurodet.data.images import images_in
from neurodet.data.voc import read_voc
from neurodet.data.yolo import read_yolo
from neurodet.errors import NeurodetError

LABEL_FILES = "YOLO labels need a data.yaml with train, val and names, and VOC's go in Annotations"


def open_dataset(path: str | Path, split: str = "val", *, labelled: bool = True) -> Dataset:
    """Read one split of a `data.yaml`, a COCO JSON file, a VOC folder, or a folder with one.

    With `labelled=False` a plain folder of images serves too. A JSON file that is named
    directly is a split in itself.
    """
    dataset = _read(Path(path), split)
    if not dataset.samples:
        raise NeurodetError(f"{path} has no images in its `{split}` split")
    if labelled and not dataset.labelled:
        hint = "" if dataset.classes else f": {LABEL_FILES}"
        raise NeurodetError(f"{path} has no labels in its `{split}` split{hint}")
    return dataset


def open_images(path: str | Path) -> Dataset:
    """Images to calibrate or distil on: the training split, so that no score is flattered."""
    return open_dataset(path, "train", labelled=False)


def _read(path: Path, split: str) -> Dataset:
    if not path.exists():
        raise NeurodetError(f"{path}: no such file or folder")
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path, split)
    if path.suffix.lower() == ".json":
        return read_coco(path)
    if not path.is_dir():
        raise NeurodetError(f"{path} is not a data.yaml, a COCO JSON file or a folder")
    if configs := _visible(path, "data.yaml") or _visible(path, "*.yaml", "*.yml"):
        return read_yolo(_only(configs, path), split)
    if folders := _visible(path, "JPEGImages", "*/JPEGImages", "VOCdevkit/*/JPEGImages"):
        return read_voc(_only(folders, path).parent, split)
    if configs := _visible(path, "*/data.yaml"):
        return read_yolo(_only(configs, path), split)
    if files := [file for file in _visible(path, "*.json", "*/*.json") if _is_coco(file)]:
        return read_coco(_only(_of_split(files, path, split), path))
    splits = [path / name for name in spellings(split) if (path / name).is_dir()]
    return Dataset((), tuple(map(Sample, images_in(splits[0] if splits else path))))


def _visible(folder: Path, *patterns: str) -> list[Path]:
    return sorted(p for pattern in patterns for p in folder.glob(pattern) if p.name[0] != ".")


def _is_coco(file: Path) -> bool:
    return b'"categories"' in file.read_bytes()


def _of_split(files: list[Path], folder: Path, split: str) -> list[Path]:
    """The files whose path names the split, or a lone file whose path names none."""

    def words(file: Path) -> set[str]:
        return set(re.findall("[a-z]+", str(file.relative_to(folder)).lower()))

    if named := [file for file in files if words(file) & set(spellings(split))]:
        return [file for file in named if "instances" in words(file)] or named
    if len(files) == 1 and not words(files[0]) & {"train", "test", *spellings("val")}:
        return files
    raise NeurodetError(f"{folder} has no `{split}` split; to use {files[0]}, name that file")


def _only(candidates: list[Path], folder: Path) -> Path:
    if len(candidates) > 1:
        raise NeurodetError(f"{folder} holds both {candidates[0]} and {candidates[1]}: name one")
    return candidates[0]
