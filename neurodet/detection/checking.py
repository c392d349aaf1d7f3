"""Checking a converted or exported detector against the one that it came from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from neurodet.data.dataset import Dataset, Sample
from neurodet.data.images import read_image
from neurodet.data.splits import Splits
from neurodet.detection.evaluation import evaluate, labelled_by
from neurodet.detection.model import Model
from neurodet.detection.patterns import patterns
from neurodet.detection.sources import frames_of
from neurodet.errors import NeurodetError
from neurodet.progress import note
from neurodet.text import count

LEAST_SHARE = 0.1
"""A stage that keeps less of the score than this makes a useless detector."""
LEAST_SCORE = 0.05
"""A detector below this has nothing to lose."""
MAP_IMAGES = 16
LEAST_CONTRAST = 4
"""In grey levels, between the cells of an 8x8 grid over an image."""


@dataclass(frozen=True)
class Check:
    scores: dict[str, float]
    """That of each model."""
    basis: str
    """What the scores were measured against."""
    measure: str = "mAP@.5"

    def __str__(self) -> str:
        scores = ", ".join(f"{score:.3f} for {name}" for name, score in self.scores.items())
        return f"{self.measure} against {self.basis}" + (f": {scores}" if scores else "")

    def kept(self, source: str, result: str) -> str:
        """A clause that gives the one's score as a share of the other's, if that tells anything."""
        had = self.scores.get(source, 0)
        return f", which keeps {self.scores[result] / had:.1%}" if had >= LEAST_SCORE else ""


def check_result(
    models: Mapping[str, Model], result: str, splits: Splits, most: int, force: bool
) -> Check:
    """Score the models, each made from the one before, and refuse a useless `result`."""
    names, first = list(models), None
    for check in _comparisons(models, splits, most):
        first = first or check
        scores = [check.scores[name] for name in names[: names.index(result) + 1]]
        if any(had >= LEAST_SCORE and has < LEAST_SHARE * had for had, has in pairwise(scores)):
            _refuse(check, force)
        if max(scores) >= LEAST_SCORE:  # or else these labels tell nothing about this detector
            break
    return first or Check({}, "nothing: the source detects no object, so nothing is checked")


def _refuse(check: Check, force: bool) -> None:
    problem = f"the result keeps under {LEAST_SHARE:.0%} of its source's accuracy ({check})"
    if not force:
        raise NeurodetError(
            f"{problem}: keep to the trained size, raise --keep or --levels, use images like "
            "those that it is to work on, or add --force to write it anyway"
        )
    note(f"Forced to write, though {problem}")


def _comparisons(models: Mapping[str, Model], splits: Splits, most: int) -> Iterator[Check]:
    """The models' scores on up to `most` images: by labels, and then against the first model."""
    source = next(iter(models.values()))
    if not source.blueprint.head_format.detects:
        yield _likeness(
            models, (splits.validation or splits.training).subset(min(most, MAP_IMAGES))
        )
        return
    for dataset, basis in _references(source, splits, most):
        if any(not label.ignored for sample in dataset.samples for label in sample.labels):
            scores = {name: evaluate(model, dataset) for name, model in models.items()}
            for problem in next(iter(scores.values())).unreadable:
                note(f"Left out of the check: {problem}")
            yield Check({name: score.map50 for name, score in scores.items()}, basis)


def _likeness(models: Mapping[str, Model], images: Dataset) -> Check:
    """The share of the variance of the first model's worst map that each model explains."""
    source, scores = next(iter(models.values())), {}
    for name, model in models.items():
        frames = list(frames_of(images.images, model.blueprint))
        maps = (map(np.stack, zip(*each.stream(frames), strict=True)) for each in (model, source))
        missed = (
            np.square(ours - theirs).mean() / (theirs.var((0, 2, 3)).mean() + 1e-30)
            for ours, theirs in zip(*maps, strict=True)
        )
        scores[name] = max(0.0, 1 - float(max(missed)))
    return Check(
        scores, f"the source's maps on {count(len(images), 'image')}", "Explained variance"
    )


def _references(source: Model, splits: Splits, most: int) -> Iterator[tuple[Dataset, str]]:
    """What a result can be scored against, best first."""
    for side, dataset in (("validation", splits.validation), ("training", splits.training)):
        if not dataset:
            continue
        sample = dataset.subset(most)
        images = count(len(sample), f"{side} image")
        try:
            yield sample.renumbered(source.classes), f"the labels of {images}"
        except NeurodetError as error:
            note(f"The {side} labels are not used, because {error}")
        yield labelled_by(source, sample), f"the source's own detections on {images}"
    made_up = tuple(Sample(frame) for frame in patterns(source.blueprint))  # type: ignore[arg-type]
    yield (
        labelled_by(source, Dataset((), made_up)),
        "the source's own detections on generated patterns, since it finds nothing in the data",
    )


def refuse_blank(images: Dataset) -> None:
    """Calibration fits each neuron to what it sees, so images that show nothing ruin it."""
    if not any(contrast >= LEAST_CONTRAST for contrast in _contrasts(images.subset(64).samples)):
        raise NeurodetError(
            f"the images, such as {images.images[0]}, are blank or plain noise, and would give a "
            "useless detector: use images like those that it is to work on, or add --force"
        )


def _contrasts(samples: Iterable[Sample]) -> Iterator[float]:
    for sample in samples:
        cells = cv2.resize(read_image(sample.image), (8, 8), interpolation=cv2.INTER_AREA)
        yield float(np.std(cells, (0, 1)).max())
