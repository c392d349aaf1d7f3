"""The images in a folder, with an account of what else is there."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from neurodet.errors import NeurodetError
from neurodet.files import STAMP, Kind
from neurodet.progress import note
from neurodet.text import count, some

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".dib", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".gif", ".jp2"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".3gp"),
)
COMPANIONS = (
    *("", ".txt", ".xml", ".json", ".yaml", ".yml", ".csv", ".names", ".data", ".cache", ".md"),
    *(".db", ".ini", ".labels", ".cfg", ".weights", ".pt", ".net", ".html"),
)
"""Labels, models and the like, which nobody expects to be read as images."""
PICTURE = Kind("a picture that `run` saved", (STAMP.encode(),))


def walk(folder: Path, unreadable: list[Path]) -> Iterator[Path]:
    """The files and folders below a folder, through links too. Hidden ones do not count.

    A link is not followed to what is listed anyway, nor upwards. `unreadable` gains the folders
    that cannot be listed.
    """
    roots = [folder.resolve()]

    def leads_elsewhere(link: Path) -> bool:
        target = link.resolve()
        if roots[0].is_relative_to(target) or any(map(target.is_relative_to, roots)):
            return False
        roots.append(target)
        return True

    for top, folders, files in os.walk(
        folder, onerror=lambda error: unreadable.append(Path(error.filename)), followlinks=True
    ):
        parent = Path(top)
        folders[:] = [
            name
            for name in sorted(folders)
            if name[0] != "."
            and (not (parent / name).is_symlink() or leads_elsewhere(parent / name))
        ]
        yield from (parent / name for name in (*folders, *files) if name[0] != ".")


def images_in(folder: Path, notes: list[str] | None = None) -> list[Path]:
    """The images in a folder and below it, by name. `notes` is told what was left out."""
    images: list[Path] = []
    others: list[Path] = []
    for path in walk(folder, others):
        if path.name == "history.png" and path.with_name("history.csv").exists():
            continue  # the curves of a run that `train` wrote inside the data
        if path.suffix.lower() in SUFFIXES and not path.is_dir():
            images.append(path)
        elif path.suffix.lower() not in COMPANIONS and not path.is_dir():
            others.append(path)
    if others and notes is not None:
        notes.append(f"Left out {count(len(others), 'file')}, not read as images: {some(others)}")
    return sorted(images)


def expand(paths: Iterable[str | Path]) -> list[Path]:
    """Replace each folder among the paths by its images."""
    files, notes = [], list[str]()
    for given in paths:
        if not isinstance(given, str | os.PathLike):
            raise NeurodetError(
                f"this takes files and folders, not {type(given).__name__}; "
                "`model.detect` takes arrays and Pillow images"
            )
        if not given:
            raise NeurodetError("an image's name is empty")
        path = Path(given)
        inside = images_in(path, notes) if path.is_dir() else [path]
        if not inside:
            raise NeurodetError(". ".join([f"{path} holds no images", *notes[-1:]]))
        files += inside
    for line in notes:
        note(line)
    return files
