"""What data sets call their splits."""

import re
from collections.abc import Iterable
from functools import lru_cache

from neurodet.errors import NeurodetError

SPELLINGS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
MEANINGS = {word: split for split, words in SPELLINGS.items() for word in words}
_SPLIT_WORD = re.compile(
    rf"({'|'.join(MEANINGS)})?(?:set|data|imgs?|images?|labels?|annotations?)?"
)
"""A word that says no more than which split this is, or that it is data."""


class NoSplitError(NeurodetError):
    """The data does not have the split that was asked for."""


class MissingSplitError(NoSplitError):
    """The data names the split, but it is not there."""


def spellings(split: str) -> tuple[str, ...]:
    """The lower-case names under which data sets keep a split, the given one first."""
    return tuple(dict.fromkeys((split.lower(), *SPELLINGS.get(meaning(split), ()))))


def meaning(split: str) -> str:
    return MEANINGS.get(split.lower(), split)


def split_of(folders: Iterable[str]) -> str | None:
    """The split that a path's folders stand for.

    The first that is only a split's name, as `valid` or `train2017`, counts before one that says
    more, as `xray_test`.
    """
    named = [(bool(rest), split) for split, rest in map(parse_folder, folders) if split]
    return min(named, key=lambda pair: pair[0])[1] if named else None


@lru_cache(4096)
def parse_folder(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The one split that a folder's name mentions, and its other words. A file's name has none."""
    if re.search(r"\.[A-Za-z]\w{1,3}$", name):
        return None, ()
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
    matches = {word: _SPLIT_WORD.fullmatch(word) for word in words}
    splits = {MEANINGS[match[1]] for match in matches.values() if match and match[1]}
    splits = {"train"} if splits == {"train", "val"} else splits
    rest = tuple(word for word, match in matches.items() if not match)
    return splits.pop() if len(splits) == 1 else None, rest


def splits_in(name: str) -> set[str]:
    """The splits that any word of a name stands for, as in `instances_val2017.json`."""
    return {MEANINGS[word] for word in re.findall("[a-z]+", name.lower()) if word in MEANINGS}
