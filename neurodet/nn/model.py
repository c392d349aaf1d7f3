"""A float or QCFS detector in PyTorch, behind the `Model` interface."""

import copy
from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np
import torch

from neurodet.detection.model import Heads, Model
from neurodet.detection.options import DEFAULTS, RunOptions
from neurodet.nn.detector import Detector

BATCH_PIXELS = 8 * 224 * 224


class TorchModel(Model):
    def __init__(self, detector: Detector) -> None:
        self.detector = detector.eval()
        self.blueprint = detector.blueprint

    def stages(self, name: str) -> dict[str, TorchModel]:
        """This model under a name, after its self at the trained size if that differs."""
        trained = self.detector.trained_size
        if trained is None or trained == self.blueprint.size:
            return {name: self}
        detector = copy.copy(self.detector)
        detector.blueprint = self.blueprint.at(trained)
        return {f"{name} at {trained}": TorchModel(detector), name: self}

    def stream(
        self, frames: Iterable[np.ndarray], options: RunOptions = DEFAULTS
    ) -> Iterator[Heads]:
        options.refuse_any()
        device = next(self.detector.parameters()).device
        for batch in batched(frames, max(1, BATCH_PIXELS // self.blueprint.size.pixels)):
            with torch.inference_mode():
                heads = self.detector(as_pixels(batch).to(device))
            yield from map(list, zip(*(h.float().cpu().numpy() for h in heads), strict=True))


def as_pixels(frames: Iterable[np.ndarray]) -> torch.Tensor:
    """Frames [H, W, C] as a uint8 batch [N, C, H, W]."""
    return torch.from_numpy(np.stack(list(frames))).permute(0, 3, 1, 2)
