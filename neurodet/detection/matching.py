"""Which detections find which objects, by COCO's rules, at ten overlaps at once."""

from collections.abc import Sequence

import numpy as np

from neurodet.data.dataset import Dataset
from neurodet.detection.selection import Boxes

IOUS = np.linspace(0.5, 0.95, 10)


def match(dataset: Dataset, detections: Sequence[Boxes]) -> tuple[np.ndarray, np.ndarray]:
    """For all detections in turn: where each finds an object, and where it finds an ignored one.

    Both have a bit for each of `IOUS`. Best first, a detection takes the free object of its class
    that it overlaps most, or else an ignored one. A crowd can be taken any number of times.
    """
    classes, labels = len(dataset.classes), [o for s in dataset.samples for o in s.labels]
    guesses, truths = _pairs(
        np.concatenate([i * classes + found.categories for i, found in enumerate(detections)]),
        np.array(
            [i * classes + o.category for i, s in enumerate(dataset.samples) for o in s.labels]
        ),
    )
    corners = np.concatenate([found.corners for found in detections])
    crowd, ignored = np.array([(label.crowd, label.ignored) for label in labels])[truths].T
    iou = _overlap(corners[guesses], np.array([label.box for label in labels])[truths], crowd)
    reached = (1 << np.searchsorted(IOUS, iou, "right")) - 1
    order = np.lexsort((-truths, -iou, ignored, guesses))

    hits, excused, taken = [0] * len(corners), [0] * len(corners), [0] * len(labels)
    for guess, truth, bits in np.c_[guesses, truths, reached][order[reached[order] > 0]].tolist():
        bits &= ~(hits[guess] | excused[guess] | taken[truth])
        (excused if labels[truth].ignored else hits)[guess] |= bits
        taken[truth] |= 0 if labels[truth].crowd else bits
    return np.array(hits, np.uint16), np.array(excused, np.uint16)


def _pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every i and j with `left[i] == right[j]`."""
    order = np.argsort(right)
    start, stop = (np.searchsorted(right[order], left, side) for side in ("left", "right"))  # type: ignore[call-overload]
    i = np.repeat(np.arange(len(left)), stop - start)
    return i, order[np.arange(len(i)) + (stop - np.cumsum(stop - start))[i]]


def _overlap(guess: np.ndarray, truth: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """Intersection over union, or for a crowd over the detection alone."""
    sides = np.minimum(guess[:, 2:], truth[:, 2:]) - np.maximum(guess[:, :2], truth[:, :2])
    shared = sides.clip(0).prod(1)
    own, other = ((box[:, 2:] - box[:, :2]).prod(1) for box in (guess, truth))
    return shared / np.where(crowd, own, own + other - shared).clip(1e-30)
