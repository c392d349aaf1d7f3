"""What data sets call their splits."""

import re
from collections.abc import Iterable

from neurodet.errors import NeurodetError

SPELLINGS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
MEANINGS = {word: split for split, words in SPELLINGS.items() for word in words}
_FOLDER = re.compile(
    rf"({'|'.join(MEANINGS)})[-_ ]?(\d+|set|data|imgs?|images?|labels?|annotations?)?",
    re.IGNORECASE,
)


class NoSplitError(NeurodetError):
    """The data does not have the split that was asked for."""


class MissingSplitError(NoSplitError):
    """The data names the split, but it is not there."""


def spellings(split: str) -> tuple[str, ...]:
    """The names under which data sets keep a split, the given one first."""
    return tuple(dict.fromkeys((split, *SPELLINGS.get(meaning(split), ()))))


def meaning(split: str) -> str:
    return MEANINGS.get(split, split)


def split_of(folders: Iterable[str]) -> str | None:
    """The split that the first such name as `valid`, `train2017` or `test_image` stands for."""
    matches = filter(None, map(_FOLDER.fullmatch, folders))
    return next((MEANINGS[match[1].lower()] for match in matches), None)


def splits_in(name: str) -> set[str]:
    """The splits that any word of a name stands for, as in `instances_val2017.json`."""
    return {MEANINGS[word] for word in re.findall("[a-z]+", name.lower()) if word in MEANINGS}
