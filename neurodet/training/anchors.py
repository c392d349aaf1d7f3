"""Anchors that fit a data set."""

import numpy as np

from neurodet.graph.blueprint import Anchors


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
