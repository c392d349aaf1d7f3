"""Opening data to learn from, with no image on both sides."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from neurodet.data.dataset import Dataset
from neurodet.data.formats import read_split
from neurodet.data.holdout import held_out
from neurodet.data.split_names import NoSplitError, parse_folder, split_of, splits_in
from neurodet.errors import NeurodetError
from neurodet.progress import note
from neurodet.text import count, some

HOLDOUT = "holdout"
"""The split that `train` validates on, whether the data names it or not."""
FEW = 20
"""A conversion needs all of fewer images than this, so it holds none out."""


@dataclass(frozen=True)
class Splits:
    training: Dataset
    validation: Dataset | None


def training_splits(path: str | Path) -> tuple[Dataset, Dataset]:
    """Labelled images to train on, and others to validate on."""
    path = Path(path)
    training = read_split(path, "train")
    if not training.split and _is_test(path):
        raise NeurodetError(f"{path} is a test split, which is never trained on: name the rest")
    accept(training, path, labelled=True)
    splits = _apart(path, training, labelled=True)
    if splits.validation is None or not splits.training.labelled:
        raise NeurodetError(f"{path} has too few labelled images to train on some and score others")
    # Where classes are only named by the labels, each side knows just those that it holds.
    classes = splits.training.classes
    classes += tuple(splits.validation.unknown_classes(classes))
    return splits.training.renumbered(classes), splits.validation.renumbered(classes)


def conversion_splits(path: str | Path) -> Splits:
    """Images to calibrate and distil on, and others to check the result on. Labels are optional."""
    training = read_split(Path(path), "train")
    accept(training, Path(path), labelled=False)
    return _apart(Path(path), training, labelled=False)


def scoring_splits(path: str | Path) -> Splits:
    """Like `conversion_splits`, for a check that learns nothing and so needs no `train` split."""
    with suppress(NoSplitError):
        if (validation := read_split(Path(path), "val")).split:
            accept(validation, Path(path), labelled=False)
            return Splits(validation, validation)
    return conversion_splits(path)


def accept(dataset: Dataset, path: Path, labelled: bool) -> None:
    """Give the reader's notes, or refuse data that should be `labelled` and is not."""
    if labelled and not dataset.labelled:
        where = f" in its `{dataset.split}` split" if dataset.split else ""
        hint = "It needs COCO JSON, or a YOLO, VOC or OPIXray file named like each image"
        raise NeurodetError(". ".join([f"{path} has no labels{where}", *(dataset.notes or [hint])]))
    for line in dataset.notes:
        note(line)


def _is_test(path: Path) -> bool:
    """Whether its name says so. A folder called `test` is one only beside one for training."""
    if path.is_file() and splits_in(path.name):
        return splits_in(path.name) == {"test"}
    for place in (path.absolute(), path.absolute().parent):
        split, rest = parse_folder(place.name)
        if split == "test" and ("train", rest) in map(parse_folder, os.listdir(place.parent)):  # noqa: PTH208
            return True
    return False


def _apart(path: Path, training: Dataset, labelled: bool) -> Splits:
    validation = None
    if training.split:
        training = _without(training, _test_images(path, training), "test") or training
        validation = _validation(path, labelled)
    if validation:
        if rest := _without(training, validation.images, "validation"):
            training = rest
        else:  # every training image is a validation image too
            validation = _without(validation, training.images, "training")
    if validation and (validation.labelled or not labelled):
        return Splits(training, validation)
    if len(training) < (2 if labelled else FEW):
        return Splits(training, None)
    validation = replace(training, samples=tuple(held_out(training.samples)), split=HOLDOUT)
    held = set(validation.images)
    note(
        f"{path} has no validation split of its own, so {len(held):,} of its {len(training):,} "
        f"images are held out as one: {some([image.name for image in validation.images])}"
    )
    rest = replace(training, samples=tuple(s for s in training.samples if s.image not in held))
    return Splits(_without(rest, validation.images, "validation") or rest, validation)


def _validation(path: Path, required: bool) -> Dataset | None:
    """A fault in it stops `train`. A conversion can do without it."""
    try:
        validation = read_split(path, "val")
    except NeurodetError as error:
        if required and not isinstance(error, NoSplitError):
            raise
        if type(error) is not NoSplitError:
            note(f"The validation split is not used. {error}")
        return None
    accept(validation, path, labelled=False)
    return validation


def _test_images(path: Path, training: Dataset) -> list[Path]:
    """Those of the `test` split, and of any folder of that name among the training images."""
    paths = {image: image.absolute() for image in training.images}
    depth = len(Path(os.path.commonpath(list(paths.values()))).parts)
    images = [i for i, full in paths.items() if split_of(full.parts[depth:-1]) == "test"]
    try:
        return images + read_split(path, "test").images
    except NoSplitError:
        return images
    except NeurodetError as error:
        note(f"The test split cannot be compared with the training images. {error}")
        return images


def _without(dataset: Dataset, others: Sequence[Path], their_split: str) -> Dataset:
    """The samples whose images are not among `others`, under any name."""
    twice = _copies(dataset.images, others)
    if 0 < len(twice) < len(dataset):
        note(f"Kept {count(len(twice), 'image')} for {their_split} alone: {some(sorted(twice))}")
    return replace(dataset, samples=tuple(s for s in dataset.samples if s.image not in twice))


def _copies(images: Sequence[Path], others: Sequence[Path]) -> set[Path]:
    """The images that equal one of the others. Only files of equal size are read."""

    def sizes(files: Iterable[Path]) -> dict[Path, int]:
        return {file: file.stat().st_size for file in files if os.access(file, os.R_OK)}

    def digests(files: dict[Path, int]) -> dict[Path, bytes]:
        return {f: hashlib.sha256(f.read_bytes()).digest() for f, n in files.items() if n in alike}

    same = set(images) & set(others)
    ours, theirs = sizes(set(images) - same), sizes(others)
    alike = set(ours.values()) & set(theirs.values())
    known = set(digests(theirs).values())
    return same | {image for image, digest in digests(ours).items() if digest in known}
