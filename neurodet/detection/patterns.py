"""Made-up frames, for when there are no images to try a detector on."""

from collections.abc import Iterator

import cv2
import numpy as np

from neurodet.graph.blueprint import Blueprint

CANDIDATES = 24


def patterns(blueprint: Blueprint) -> Iterator[np.ndarray]:
    """Coloured noise at several scales, from smooth to hard-edged, on dark to white ground."""
    rng, size = np.random.default_rng(0), blueprint.size
    for i in range(CANDIDATES):
        sides = rng.integers(2, (8, 32, max(size) + 1))
        coarse = (
            rng.normal(size=(n, n, blueprint.channels)) + rng.normal(size=(n, n, 1)) for n in sides
        )
        layers = zip(rng.dirichlet([1, 1, 1]), coarse, strict=True)
        noise = sum(weight * cv2.resize(layer, size) for weight, layer in layers)
        ground, contrast = (70, 128, 230)[i % 3], (60, 150, 600, 3000)[i % 4]
        yield np.atleast_3d(np.clip(ground + contrast * noise, 0, 255)).astype(np.uint8)
