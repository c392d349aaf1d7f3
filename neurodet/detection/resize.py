"""Fitting an image to the network's square input, and boxes back to the image."""

from dataclasses import dataclass

import cv2
import numpy as np

from neurodet.graph.blueprint import Resize

GREY = 114


@dataclass(frozen=True)
class Placement:
    """Where an image of `original` (width, height) lies in the input."""

    original: tuple[int, int]
    scaled: tuple[int, int]
    corner: tuple[int, int]

    @classmethod
    def of(cls, width: int, height: int, size: int, mode: Resize) -> Placement:
        if mode == "stretch":
            return cls((width, height), (size, size), (0, 0))
        w, h = (max(1, round(side * size / max(width, height))) for side in (width, height))
        return cls((width, height), (w, h), ((size - w) // 2, (size - h) // 2))

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """Corner boxes in input pixels, as boxes inside the original image."""
        limit = np.array(self.original * 2, np.float32)
        return ((boxes - self.corner * 2) * (limit / (self.scaled * 2))).clip(0, limit)


def fit(image: np.ndarray, size: int, mode: Resize) -> tuple[np.ndarray, Placement]:
    """Stretch an image as Darknet does, or centre it on grey as YOLOv7 does."""
    placement = Placement.of(image.shape[1], image.shape[0], size, mode)
    frame = cv2.resize(image, placement.scaled, interpolation=cv2.INTER_LINEAR)
    if placement.scaled != (size, size):
        (x, y), (w, h) = placement.corner, placement.scaled
        frame = cv2.copyMakeBorder(
            frame, y, size - y - h, x, size - x - w, cv2.BORDER_CONSTANT, value=(GREY,) * 3
        )
    return frame, placement
