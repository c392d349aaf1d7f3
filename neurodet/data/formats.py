"""From the path that a user gives to the reader for its format."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from neurodet.data.coco import read_coco
from neurodet.data.dataset import Dataset
from neurodet.data.finder import Finder
from neurodet.data.folders import LIST_FOLDERS, read_folder
from neurodet.data.listing import PICTURE
from neurodet.data.split_names import MissingSplitError, NoSplitError, meaning, split_of, splits_in
from neurodet.data.yolo import read_yolo
from neurodet.errors import NeurodetError, present
from neurodet.text import count, some

ASIDE = ("annotations", "annotation", "labels", "cfg")
"""A file in a folder of such a name describes the folder above it."""


def read_split(path: Path, split: str) -> Dataset:
    """One split, or all of some data that has none. A JSON file that is named has none."""
    if not present(path):
        raise NeurodetError(f"{path}: no such file or folder")
    source = _source(path, split) if path.is_dir() else path
    finder = Finder(_home(source, path), split)
    if source.is_dir():
        dataset = read_folder(source, split, finder)
    elif source.suffix.lower() in (".yaml", ".yml", ".data"):
        dataset = read_yolo(source, split, finder)
    elif source.suffix.lower() == ".json":
        whole = source == path or not _names(source, path, split)
        dataset = replace(read_coco(source, finder), split=None if whole else split)
    else:
        raise NeurodetError(f"{path} is not a data.yaml, an obj.data, a COCO JSON file or a folder")
    dataset = _without_our_pictures(dataset, finder.notes)
    if not dataset.samples:
        where = f" in its `{split}` split" if dataset.split else ""
        raise MissingSplitError(". ".join([f"{path} has no images{where}", *finder.notes]))
    if dataset.split and meaning(split) != "train" and finder.doubtful:
        _refuse_training_images(path, dataset, finder)
    if missing := [image for image in dataset.images if not image.exists()]:
        finder.notes.append(f"Cannot find {count(len(missing), 'image')}: {some(missing)}")
    return replace(dataset, notes=tuple(finder.notes))


def _without_our_pictures(dataset: Dataset, notes: list[str]) -> Dataset:
    """`run . --save found` leaves copies with boxes drawn on them, which are not more data."""
    names = Counter(image.name for image in dataset.images)
    bare = (sample.image for sample in dataset.samples if not sample.labels)
    ours = {image for image in bare if names[image.name] > 1 and PICTURE.includes(image)}
    if ours:
        notes.append(f"Left out {count(len(ours), 'picture')} that `run` saved")
    return replace(dataset, samples=tuple(s for s in dataset.samples if s.image not in ours))


def _refuse_training_images(path: Path, dataset: Dataset, finder: Finder) -> None:
    """Splits often number their files alike, so a lost one could be mistaken for another."""
    guessed = {i.resolve() for i in dataset.images if finder.doubtful & {i, *i.parents}}
    try:
        training = {image.resolve() for image in read_split(path, "train").images}
    except NeurodetError:
        return
    if len(guessed & training) > len(dataset) / 2:
        raise MissingSplitError(
            f"{path}: the `{dataset.split}` images are not where it says, and those of the same "
            f"names, such as {min(guessed & training)}, are for training: correct their path"
        )


def _source(folder: Path, split: str) -> Path:
    """The file that describes the data in a folder, or else the folder of its images and labels."""
    if folder.name == "JPEGImages" and (folder.parent / LIST_FOLDERS[0]).is_dir():
        return folder.parent
    for patterns, describes in (
        (["data.yaml"], Path.exists),
        (["*.yaml", "*.yml"], _names_classes),
        (["JPEGImages"], Path.exists),
        (["*/JPEGImages", "VOCdevkit/*/JPEGImages"], _has_all_splits),
        (["*/data.yaml"], Path.exists),
        (["*.data", "data/*.data"], Path.exists),
    ):
        if found := list(filter(describes, _visible(folder, *patterns))):
            only = _only(found, folder)
            return only.parent if only.name == "JPEGImages" else only
    for patterns in (["*.json", "*/*.json"], ["*/annotations/*.json"]):
        if files := list(filter(_is_coco, _visible(folder, *patterns))):
            return _only(_of_split(files, folder, split), folder)
    return folder


def _home(source: Path, given: Path) -> Path:
    """The folder under which all the data's files lie."""
    if source.is_dir():
        nearby = (source.absolute(), source.absolute().parent)
        return next((p.parent for p in nearby if p.name in LIST_FOLDERS), source)
    if given.is_dir():
        return given
    above = source.absolute().parent
    return above.parent if above.name.lower() in ASIDE else source.parent


def _visible(folder: Path, *patterns: str) -> list[Path]:
    return sorted(p for pattern in patterns for p in folder.glob(pattern) if p.name[0] != ".")


def _has_all_splits(photos: Path) -> bool:
    """Whether `JPEGImages` belongs to a whole VOC set, and not to one split's folder."""
    return (photos.parent / LIST_FOLDERS[0]).is_dir() or not split_of([photos.parent.name])


def _names_classes(file: Path) -> bool:
    return bool(re.search(rb"\b(names|nc)\W*:", _letters(file)))


def _is_coco(file: Path) -> bool:
    content = _letters(file)
    return b'"categories"' in content and b'"images"' in content


def _letters(file: Path) -> bytes:
    return file.read_bytes().replace(b"\0", b"")  # so that UTF-16 is refused, not passed over


def _names(file: Path, folder: Path, split: str) -> bool:
    name = str(file.relative_to(folder))
    return meaning(split) in splits_in(name) or split in re.findall("[a-z]+", name.lower())


def _of_split(files: list[Path], folder: Path, split: str) -> list[Path]:
    """The files whose path names the split, or all if none names any."""
    if named := [file for file in files if _names(file, folder, split)]:
        named = [file for file in named if "instances" in file.name.lower()] or named
        return [file for file in named if not re.search("(?i)train.?val", file.name)] or named
    plain = [file for file in files if not splits_in(str(file.relative_to(folder)))]
    if plain == files:
        return files
    raise NoSplitError(f"{folder} has no `{split}` split; to use {(plain or files)[0]}, name it")


def _only(candidates: list[Path], folder: Path) -> Path:
    if len(candidates) > 1:
        raise NeurodetError(f"{folder} holds both {candidates[0]} and {candidates[1]}: name one")
    return candidates[0]
