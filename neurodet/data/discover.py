"""Finding the images to score or count on, in the data that a user names."""

from contextlib import suppress
from pathlib import Path

from neurodet.data.dataset import Dataset
from neurodet.data.formats import read_split
from neurodet.data.split_names import MissingSplitError, NoSplitError, meaning
from neurodet.data.splits import HOLDOUT, accept, training_splits
from neurodet.errors import NeurodetError
from neurodet.progress import note


def open_dataset(path: str | Path, split: str = "val", *, labelled: bool = True) -> Dataset:
    """One split, to score or count on. With `labelled=False` a plain folder of images serves."""
    path = Path(path)
    if split == HOLDOUT:
        return training_splits(path)[1]
    try:
        dataset = read_split(path, split)
    except NoSplitError as absence:
        if meaning(split) != "val" or isinstance(absence, MissingSplitError):
            raise
        dataset = _instead_of_validation(path, absence)
    accept(dataset, path, labelled)
    if not dataset.split and dataset.labelled:
        note(
            f"{path} has no splits, so all its images are used. For a model that was trained on "
            f"it, add --split {HOLDOUT}"
        )
    return dataset


def _instead_of_validation(path: Path, absence: NoSplitError) -> Dataset:
    """The test split, or else training images that have no labels to flatter a score."""
    with suppress(NoSplitError):
        test = read_split(path, "test")
        note(f"{path} has no `val` split, so its `test` split is used")
        return test
    if not (training := read_split(path, "train")).labelled:
        return training
    raise NeurodetError(
        f"{absence}. Add --split train for its training images, or --split {HOLDOUT} for those "
        "that `train` holds out"
    )
