"""Made-up frames that drive a network's layers to spike."""

from collections.abc import Iterator

import cv2
import numpy as np

from neurodet.backends.model import SpikingModel

CANDIDATES = 24


def stimuli(model: SpikingModel) -> list[np.ndarray]:
    """The two frames that excite the most, and more if some layer answers only to them."""
    frames, layers = list(_patterns(model.blueprint.size)), tuple(model.network.neurons)
    results = model.outputs(frames, probes=layers, trains=False)
    activity = np.array([[outputs[name].mean() for name in layers] for outputs in results])
    chosen = list(np.argsort(-np.log(activity + 1e-6).sum(1))[:2])
    for layer in activity.T:
        if layer.any() and not layer[chosen].any():
            chosen.append(layer.argmax())
    return [frames[i] for i in chosen]


def _patterns(size: int) -> Iterator[np.ndarray]:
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
