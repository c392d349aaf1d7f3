"""Running a model over a labelled data set."""

from collections.abc import Callable
from dataclasses import replace

from neurodet.data.dataset import Dataset, Label, Sample
from neurodet.detection.metrics import Scores, score
from neurodet.detection.model import Model
from neurodet.detection.options import DEFAULTS, RunOptions
from neurodet.detection.selection import Boxes, Selection
from neurodet.errors import NeurodetError
from neurodet.progress import track

SCORED = Selection(confidence=0.001, every_class=True)
COCO_BOXES = 100

Outcome = tuple[Sample, Boxes] | str
"""A sample with its boxes, or why it could not be read."""
Collect = Callable[[Model, tuple[Sample, ...], Selection, RunOptions], list[Outcome]]


def outcomes(
    model: Model, samples: tuple[Sample, ...], selection: Selection, options: RunOptions = DEFAULTS
) -> list[Outcome]:
    results = model.find([sample.image for sample in samples], selection, options)
    return [
        str(found)
        if isinstance(found, NeurodetError)
        else (sample, replace(found.boxes, corners=found.boxes.corners / (found.size * 2)))
        for found, sample in zip(track(results, "Evaluating", len(samples)), samples, strict=True)
    ]


def evaluate(
    model: Model, dataset: Dataset, options: RunOptions = DEFAULTS, collect: Collect = outcomes
) -> Scores:
    """Score a model. `collect` may spread the images over several processes."""
    model.blueprint.head_format.check_detects()
    dataset = dataset.renumbered(model.classes)
    results = collect(model, dataset.samples, replace(SCORED, most=most_boxes(dataset)), options)
    unreadable = tuple(result for result in results if isinstance(result, str))
    pairs = [result for result in results if not isinstance(result, str)]
    if not any(not label.ignored for sample, _ in pairs for label in sample.labels):
        raise NeurodetError(unreadable[0] if unreadable else "the data has no objects to score")
    samples, boxes = zip(*pairs, strict=True)
    return replace(score(Dataset(dataset.classes, samples), boxes), unreadable=unreadable)


def most_boxes(dataset: Dataset) -> int:
    """COCO's limit for an image, unless that would leave objects out of reach."""
    crowded = max(len(sample.labels) for sample in dataset.samples)
    return COCO_BOXES if crowded <= COCO_BOXES else 3 * crowded


def labelled_by(model: Model, images: Dataset) -> Dataset:
    """The images, with the model's confident detections as their labels."""
    samples = []
    for result in outcomes(model, images.samples, Selection(every_class=True)):
        if not isinstance(result, str):
            sample, boxes = result
            found = zip(boxes.categories.tolist(), boxes.corners.tolist(), strict=True)
            samples.append(Sample(sample.image, tuple(Label(k, tuple(box)) for k, box in found)))
    return Dataset(model.classes, tuple(samples))
