"""A PyTorch detector behind the `Model` interface."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
import torch

from neurodet.detection.model import Heads, Model
from neurodet.errors import NeurodetError
from neurodet.models.detector import Detector

BATCH_PIXELS = 8 * 224 * 224


class FloatModel(Model):
    def __init__(self, detector: Detector) -> None:
        self.detector = detector.eval()
        self.blueprint, self.levels = detector.blueprint, detector.levels

    def stages(self, name: str) -> dict[str, FloatModel]:
        """This model under a name, after its self at the trained size if that differs."""
        trained = self.detector.trained_size
        if trained is None or trained == self.blueprint.size:
            return {name: self}
        detector = copy.copy(self.detector)
        detector.blueprint = replace(self.blueprint, size=trained)
        return {f"{name} at {trained}": FloatModel(detector), name: self}

    def stream(self, frames: Iterable[np.ndarray], **how: Any) -> Iterator[Heads]:
        if given := [name for name, value in how.items() if value]:
            raise NeurodetError(
                f"`{given[0]}` applies to spiking networks: make one with `neurodet export`"
            )
        device = next(self.detector.parameters()).device
        for batch in batched(frames, max(1, BATCH_PIXELS // self.blueprint.size**2)):
            with torch.inference_mode():
                heads = self.detector(as_pixels(batch).to(device))
            yield from map(list, zip(*(h.float().cpu().numpy() for h in heads), strict=True))


def as_pixels(frames: Iterable[np.ndarray]) -> torch.Tensor:
    """Frames [H, W, 3] as a uint8 batch [N, 3, H, W]."""
    return torch.from_numpy(np.stack(list(frames))).permute(0, 3, 1, 2)
