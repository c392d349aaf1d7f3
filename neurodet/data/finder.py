"""The one way to find a file that a data set names.

A path is taken as written if it exists. Data sets move between machines and folders, so otherwise
it is found by the longest tail that it shares with a path under the data's folder.
"""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from neurodet.data.listing import SUFFIXES, walk
from neurodet.data.split_names import meaning, split_of
from neurodet.errors import NeurodetError, present
from neurodet.text import count, some

TWINS = {".txt": "labels", ".xml": "Annotations"}
"""The folder that holds each kind of label file, beside one of `IMAGE_FOLDERS`."""
IMAGE_FOLDERS = ("images", "JPEGImages")


class Finder:
    """Finds the files of one split, and keeps `notes` on what was not as written."""

    def __init__(self, folder: Path, split: str) -> None:
        self.folder, self.split = folder, meaning(split)
        self.notes: list[str] = []
        self.doubtful: set[Path] = set()
        """What was found by its tail, in no folder of this split."""

    def find(self, written: str, bases: Sequence[Path], root: Path = Path()) -> Path | None:
        """A file or folder, whose path may be relative to any of `bases`, and was to `root`."""
        name = portable(written)
        # Roboflow writes `../train/images` for `train/images`.
        forms = [name, Path(*name.parts[1:])] if name.parts[:1] == ("..",) else [name]
        for base in bases:
            if places := list(filter(Path.exists, (base / form for form in forms))):
                if not places[0].samefile(places[-1]):
                    self.notes.append(f"{written} is read as written, though {places[1]} exists")
                return places[0]
        if place := self._by_tail(root / name) or self._by_tail(name):
            self.notes.append(f"{written} is not there, so {place} stands for it")
        return place

    def images(self, written: Sequence[str], bases: Sequence[Path]) -> list[Path]:
        """An image for each name. One that is missing keeps its name, and fails when it is read."""
        names = list(map(portable, written))
        places = {name: _as_written(name, bases) for name in names}
        moved = {name: self._by_tail(name) for name, place in places.items() if not place}
        claims = Counter([*places.values(), *moved.values()])
        moved = {name: place for name, place in moved.items() if place and claims[place] == 1}
        if moved:
            name, place = next(iter(moved.items()))
            self.notes.append(
                f"Found {count(len(moved), 'image')} elsewhere than written, as {name} at {place}"
            )
        places |= moved
        if names and not any(places.values()):
            raise NeurodetError(
                f"none of the images that it names was found, such as {names[0]}: "
                f"put them under {self.folder.absolute()}"
            )
        return [places[name] or bases[0] / name for name in names]

    def labels(self, images: Sequence[Path], suffixes: Sequence[str]) -> dict[Path, Path]:
        """The label file of each image that has one. It shares the image's stem."""
        files = {image: _usual_label(image, suffixes) for image in images}
        if not any(files.values()):
            files = {image: self._nearest_label(image, suffixes) for image in images}
        found = {image: file for image, file in files.items() if file}
        if found and (bare := [i.name for i in images if i not in found and i.exists()]):
            self.notes.append(
                f"No label file, and so no objects, for {count(len(bare), 'image')}: {some(bare)}"
            )
        return found

    def note_orphans(self, labels: dict[Path, Path]) -> None:
        """Name the label files, among those that were read, whose images are not there."""
        stems = {file.stem for file in labels.values()} | {"classes"}
        kinds = {(file.parent, file.suffix) for file in labels.values()}
        orphans = sorted(
            file.name
            for folder, suffix in kinds
            for file in folder.glob(f"[!.]*{suffix}")
            if file.stem not in stems and not self._images_called(file.stem)
        )
        if orphans:
            self.notes.append(
                f"Left out {count(len(orphans), 'label file')} with no image: {some(orphans)}"
            )

    @cached_property
    def _index(self) -> dict[str, list[Path]]:
        index = defaultdict(list, {_folded(self.folder.resolve().name): [self.folder]})
        for path in walk(self.folder, unreadable=[]):
            index[_folded(path.name)].append(path)
        return index

    @cached_property
    def _has_split_folder(self) -> bool:
        return any(split_of([name]) == self.split for name in self._index)

    def _inside(self, path: Path) -> tuple[str, ...]:
        return path.relative_to(self.folder).parts if path.is_relative_to(self.folder) else ()

    def _by_tail(self, name: Path) -> Path | None:
        wanted = [_folded(part) for part in name.parts if part not in ("..", name.anchor)]
        lengths = {}
        for path in self._index.get(wanted[-1], ()) if wanted else ():
            own = [_folded(part) for part in self._inside(path)]
            shared = max(1, len(os.path.commonprefix([wanted[::-1], own[::-1]])))  # type: ignore[arg-type]
            if self._may_stand_for(wanted, own, shared, path.is_dir()):
                lengths[path] = shared
        place = _single([p for p, n in lengths.items() if n == max(lengths.values())], name)
        if place and split_of(self._inside(place)) != self.split:
            self.doubtful.add(place)
        return place

    def _may_stand_for(self, wanted: list[str], own: list[str], shared: int, folder: bool) -> bool:
        """A missing `val/images` or `day2/1.jpg` must not become `train/images` or `day1/1.jpg`."""
        named, theirs = split_of(wanted[-shared - 1 :]), split_of(own)
        expected = named or (self.split if self._has_split_folder else None)
        if expected and theirs and expected != theirs:
            return False
        diverges = shared < min(len(wanted), len(own))
        if folder:
            return not diverges and (theirs is not None or named is None)
        return not (diverges and wanted[-shared - 1] in self._index)

    def _nearest_label(self, image: Path, suffixes: Sequence[str]) -> Path | None:
        """The label file whose folders are most like the image's, unless it is another's."""

        def kinship(one: Path, other: Path) -> int:
            return len(set(self._inside(one.parent)) & set(self._inside(other.parent)))

        own_split, rivals = split_of(self._inside(image.parent)), self._images_called(image.stem)
        for suffix in suffixes:
            files = [
                file
                for file in self._index.get(_folded(image.stem + suffix), ())
                if split_of(self._inside(file.parent)) in (own_split, None) or not own_split
                if all(kinship(file, rival) <= kinship(file, image) for rival in rivals)
            ]
            if files:
                nearest = max(kinship(file, image) for file in files)
                return _single([f for f in files if kinship(f, image) == nearest], files[0].name)
        return None

    def _images_called(self, stem: str) -> list[Path]:
        stem = _folded(stem)
        return [image for suffix in SUFFIXES for image in self._index.get(stem + suffix, ())]


def portable(written: str) -> Path:
    """A path as any system writes it."""
    return Path(os.path.expanduser(written.strip().replace("\\", "/")))  # noqa: PTH111


def _as_written(name: Path, bases: Sequence[Path]) -> Path | None:
    return next(filter(Path.exists, (base / name for base in bases)), None)


def _usual_label(image: Path, suffixes: Sequence[str]) -> Path | None:
    """In the twin of the image's last folder called `images`, or else beside it."""
    stem = image.absolute().as_posix().removesuffix(image.suffix)
    above, found, below = max(
        (stem.rpartition(f"/{name}/") for name in IMAGE_FOLDERS), key=lambda parts: len(parts[0])
    )
    for suffix in suffixes:
        twins = [f"{above}/{TWINS[suffix]}/{below}{suffix}"] if found else []
        for file in filter(os.path.isfile, filter(present, [*twins, stem + suffix])):
            return Path(file)
    return None


def _single(candidates: list[Path], name: object) -> Path | None:
    if len(candidates) > 1:
        raise NeurodetError(
            f"{name} could be {candidates[0]} or {candidates[1]}: correct its path, or move one"
        )
    return candidates[0] if candidates else None


def _folded(name: str) -> str:
    """Windows and macOS find a file whatever the case of its name, or the form of its accents."""
    return unicodedata.normalize("NFC", name).casefold()
