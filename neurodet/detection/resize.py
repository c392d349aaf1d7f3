"""Fitting an image to the network's input, and boxes back to the image."""

from dataclasses import dataclass

import cv2
import numpy as np

from neurodet.graph.blueprint import Resize
from neurodet.graph.size import Size

GREY = 114


@dataclass(frozen=True)
class Placement:
    """Where an image of `original` (width, height) lies in the input."""

    original: tuple[int, int]
    scaled: tuple[int, int]
    corner: tuple[int, int]

    @classmethod
    def of(cls, width: int, height: int, size: Size, mode: Resize) -> Placement:
        if mode == "stretch":
            return cls((width, height), size, (0, 0))
        room, side = min(
            (size.width, width), (size.height, height), key=lambda pair: pair[0] / pair[1]
        )
        w, h = (max(1, round(each * room / side)) for each in (width, height))
        return cls((width, height), (w, h), ((size.width - w) // 2, (size.height - h) // 2))

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """Corner boxes in input pixels, as boxes inside the original image."""
        limit = np.array(self.original * 2, np.float32)
        return ((boxes - self.corner * 2) * (limit / (self.scaled * 2))).clip(0, limit)


def fit(image: np.ndarray, size: Size, mode: Resize) -> tuple[np.ndarray, Placement]:
    """Stretch an image as Darknet does, or centre it on grey as YOLOv7 does."""
    placement = Placement.of(image.shape[1], image.shape[0], size, mode)
    frame = cv2.resize(image, placement.scaled, interpolation=cv2.INTER_LINEAR)
    if placement.scaled != size:
        (x, y), (w, h) = placement.corner, placement.scaled
        margins = y, size.height - y - h, x, size.width - x - w
        frame = cv2.copyMakeBorder(frame, *margins, cv2.BORDER_CONSTANT, value=(GREY,) * 4)
    return frame.reshape(size.height, size.width, -1), placement
