"""Folders of images with a label file for each, or with none: VOC, labelImg, OPIXray and SIXray.

Splits are lists under `ImageSets`, or else folders with names such as `train`, or else lists with
such names in the data's own folder.
"""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from neurodet.data.classes import read_classes
from neurodet.data.dataset import Dataset, Sample
from neurodet.data.finder import Finder
from neurodet.data.listing import images_in
from neurodet.data.markings import placed
from neurodet.data.rows import is_opixray, read_opixray, read_yolo_rows
from neurodet.data.split_names import MEANINGS, NoSplitError, meaning, spellings, split_of
from neurodet.data.voc import read_voc
from neurodet.errors import NeurodetError, reading
from neurodet.text import count, read_lines, read_table, some

LIST_FOLDERS = ("ImageSets", "ImageSet")
CLASS_FILES = ("classes.txt", "*.names", "*/classes.txt", "*/_darknet.labels")


def read_folder(given: Path, split: str, finder: Finder) -> Dataset:
    """`given` is the data's folder, or the one inside it that holds the lists to use."""
    photos = finder.folder / "JPEGImages"
    images = images_in(photos if photos.is_dir() else finder.folder, finder.notes)
    images = _without_masks(images, finder.notes)
    lists = _lists(given, finder.folder)
    if len(lists) == 1 and not lists.keys() & {*MEANINGS, split.lower()}:  # CVAT's `default.txt`
        return _labelled(_listed(lists, next(iter(lists)), images, finder), finder)
    part = _listed(lists, split, images, finder) if lists else _by_folder(images, split, finder)
    if part is None and (lists := _loose_lists(finder.folder, images)):
        part = _listed(lists, split, images, finder)
    if part is None:
        return _labelled(images, finder)
    return replace(_labelled(part, finder), split=split)


def _without_masks(images: list[Path], notes: list[str]) -> list[Path]:
    """A mask has its image's name, in a folder such as `masks` or `SegmentationClass`."""
    masks = {image for image in images if re.match("(?i)masks|seg", image.parent.name)}
    stems = {image.stem for image in images if image not in masks}
    if masks := {mask for mask in masks if mask.stem in stems}:
        notes.append(f"Left out {count(len(masks), 'mask')}: {some(sorted(masks))}")
    return [image for image in images if image not in masks]


def _loose_lists(root: Path, images: list[Path]) -> dict[str, Path]:
    labels = {image.stem for image in images}  # `test.txt` may be the labels of `test.jpg`
    files = (file for file in root.glob("*.txt") if file.stem not in labels)
    return {file.stem.lower(): file for file in files if file.stem.lower() in MEANINGS}


def _lists(given: Path, root: Path) -> dict[str, Path]:
    """The lists of images, by the names of their splits."""
    choices = [given] if given != root else []
    for top in (root / name for name in LIST_FOLDERS if not choices and (root / name).is_dir()):
        choices = [top / "Main"] if (top / "Main").is_dir() else [top, *sorted(top.iterdir())]
    found = {
        folder: {f.stem.lower(): f for end in ("csv", "txt") for f in folder.glob(f"*.{end}")}
        for folder in choices
    }
    folders = [folder for folder, lists in found.items() if lists]
    if len(folders) > 1:
        raise NeurodetError(f"{root} has splits in {some(folders)}: name one of them as the data")
    return found[folders[0]] if folders else {}


def _listed(lists: dict[str, Path], split: str, images: list[Path], finder: Finder) -> list[Path]:
    listing = next((lists[name] for name in spellings(split) if name in lists), None)
    if listing is None:
        there = some(sorted(lists.keys() & MEANINGS.keys()) or sorted(lists))
        raise NoSplitError(f"{finder.folder} has no `{split}` split, only {there}")
    stems = Counter(image.stem for image in images)
    inside = {image: image.relative_to(finder.folder).as_posix() for image in images}
    by_stem = {image.stem: path for image, path in inside.items() if stems[image.stem] == 1}
    by_stem |= {p.removeprefix("JPEGImages/").removesuffix(i.suffix): p for i, p in inside.items()}
    with reading(listing, "list of images"):
        names = _name_column(listing, stems) if listing.suffix == ".csv" else read_lines(listing)
        if twins := [name for name in names if stems[name] > 1]:
            raise NeurodetError(f"several images are called {twins[0]}: list it with its ending")
        return finder.images([by_stem.get(name, name) for name in names], [finder.folder])


def _name_column(table: Path, stems: Container[str]) -> list[str]:
    """SIXray's lists have a header, a column of names, and one for each class."""
    rows = [[cell.strip() for cell in row] for row in read_table(table)]
    column, start = 0, int(bool(rows) and rows[0][0] not in stems)
    for number, row in enumerate(rows):
        if "name" in (header := [cell.lower() for cell in row]):
            column, start = header.index("name"), number + 1
            break
    return [name for row in rows[start:] for name in row[column : column + 1] if name]


def _by_folder(images: list[Path], split: str, finder: Finder) -> list[Path] | None:
    """The images of one split, or None if there are no splits."""
    folders = {image: image.relative_to(finder.folder).parts[:-1] for image in images}
    if meaning(split) not in MEANINGS and (own := [i for i in images if split in folders[i]]):
        return own
    homes = {image: split_of(folders[image]) for image in images}
    splits = set(homes.values())
    if not any(splits):
        return None
    if "train" not in splits:  # beside a lone `test` folder, the rest is for training
        homes = {image: home or "train" for image, home in homes.items()}
    elif loose := [image for image, home in homes.items() if not home]:
        finder.notes.append(f"Left out {count(len(loose), 'image')} of no split: {some(loose)}")
    if part := [image for image, home in homes.items() if home == meaning(split)]:
        return part
    there = some(sorted(filter(None, set(homes.values()))))
    raise NoSplitError(f"{finder.folder} has no `{split}` split, only {there}")


def _labelled(images: list[Path], finder: Finder) -> Dataset:
    files = finder.labels(images, [".xml", ".txt"])
    finder.note_orphans(files)
    markings, yolo_files = [], {}
    for image, file in files.items():
        if file.suffix.lower() == ".xml":
            markings.append(read_voc(file, image))
        elif is_opixray(file):
            markings.append(read_opixray(file, image))
        elif file.stat().st_size:
            yolo_files[image] = file
    listed = _listed_classes(list(yolo_files.values()), finder) if yolo_files else ()
    named = {mark.name for marking in markings for mark in marking.marks}
    classes = (*listed, *sorted(named.difference(listed)))
    labels = {sample.image: sample.labels for sample in placed(markings, classes, finder.notes)}
    if listed:
        labels |= {image: read_yolo_rows(file, len(listed)) for image, file in yolo_files.items()}
    elif yolo_files:
        problem = (
            f"{next(iter(yolo_files.values()))} needs the names of its classes: put a classes.txt "
            "beside it, with one name a line"
        )
        if any(labels.values()):
            raise NeurodetError(problem)
        finder.notes.append(f"Labels are not read. {problem}")
    return Dataset(classes, tuple(Sample(image, labels.get(image, ())) for image in images))


def _listed_classes(labels: list[Path], finder: Finder) -> tuple[str, ...]:
    """labelImg writes a `classes.txt` into each folder that it saves labels in."""
    own = [folder / CLASS_FILES[0] for folder in sorted({label.parent for label in labels})]
    files = [file for file in own if file.is_file()]
    for pattern in CLASS_FILES:
        files = files or sorted(f for f in finder.folder.glob(pattern) if f.name[0] != ".")
    lists = {file: read_classes(file) for file in files}
    longest = max(lists.values(), key=len, default=())
    if odd := [file for file, names in lists.items() if names != longest[: len(names)]]:
        others = [file for file, names in lists.items() if names == longest]
        raise NeurodetError(f"{odd[0]} and {others[0]} number the classes differently")
    return longest
