"""Anchors that fit a data set."""

import numpy as np

from neurodet.graph.blueprint import Anchors
from neurodet.training.augment import Augmenter
from neurodet.training.batches import Batches

BATCHES, ENOUGH_BOXES = 40, 20_000


def sample_sizes(augment: Augmenter) -> np.ndarray:
    """The widths and heights of some boxes, as training will see them."""
    batches, sizes = Batches(augment, 16, seed=0), np.zeros((0, 2), np.float32)
    for step in range(BATCHES):
        objects = batches[step][1].numpy()
        sizes = np.vstack([sizes, objects[:, 4:] - objects[:, 2:4]])
        if len(sizes) >= ENOUGH_BOXES:
            break
    return sizes[:: 1 + len(sizes) // (2 * ENOUGH_BOXES)]


def fit_anchors(sizes: np.ndarray, like: Anchors) -> Anchors:
    """As many anchors as in `like`, by k-means on the logarithms of [n, 2] box sizes."""
    points = np.log(np.maximum(sizes, 2.0, dtype=float))
    counts = [len(head) for head in like]
    # Starting from quantiles of area, and not at random, makes the result repeatable.
    ranks = ((np.arange(sum(counts)) + 0.5) / sum(counts) * len(points)).astype(int)
    centres = points[np.argsort(points.sum(1), kind="stable")[ranks]]
    for _ in range(50):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        for k in np.unique(nearest):
            centres[k] = points[nearest == k].mean(0)
    ordered = np.exp(centres[np.argsort(centres.sum(1))]).round(1)
    heads = np.split(ordered, np.cumsum(counts)[:-1])
    return tuple(tuple((w, h) for w, h in head.tolist()) for head in heads)
