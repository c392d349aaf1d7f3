"""Made-up frames, for when there are no images to try a detector on."""

from collections.abc import Iterator

import cv2
import numpy as np

CANDIDATES = 24


def patterns(size: int) -> Iterator[np.ndarray]:
    """Coloured noise at several scales, from smooth to hard-edged, on dark to white ground."""
    rng = np.random.default_rng(0)
    for i in range(CANDIDATES):
        sides = rng.integers(2, (8, 32, size + 1))
        layers = (
            cv2.resize(rng.normal(size=(n, n, 3)) + rng.normal(size=(n, n, 1)), (size, size))
            for n in sides
        )
        noise = sum(
            weight * layer for weight, layer in zip(rng.dirichlet([1, 1, 1]), layers, strict=True)
        )
        yield np.clip((70, 128, 230)[i % 3] + (60, 150, 600, 3000)[i % 4] * noise, 0, 255).astype(
            np.uint8
        )
