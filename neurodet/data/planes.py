"""Images whose channels are not colours, such as a scan at several energies."""

import io
from pathlib import Path

import cv2
import numpy as np

from neurodet import limits
from neurodet.data.depth import to_bytes
from neurodet.data.header import read_header
from neurodet.data.images import read_image
from neurodet.errors import NeurodetError, reading

MONO, RGB = 1, 3


def read_channels(path: Path, count: int, data: bytes | None = None) -> np.ndarray:
    """uint8 [height, width, count]. Any picture serves as grey or RGB.

    For another count, the file's pages and their samples, in order, must be just so many.
    """
    if count in (MONO, RGB):
        return from_rgb(read_image(path, data), count)
    with reading(path, "image"):
        data = path.read_bytes() if data is None else data
        header = read_header(io.BytesIO(data))
        content, most = np.frombuffer(data, np.uint8), (0, limits.INPUT_CHANNELS + 1)
        pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=most)[1]
        planes = np.dstack([_in_stored_order(page) for page in pages])
        if planes.shape[2] != count:
            raise NeurodetError(
                f"the model takes {count} channels, and it has {planes.shape[2]}: give a TIFF "
                "with a page for each channel"
            )
        return to_bytes(planes, header.white) if header.deep else planes


def from_rgb(pixels: np.ndarray, count: int) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None] if count == MONO else pixels


def _in_stored_order(page: np.ndarray) -> np.ndarray:
    """OpenCV swaps the first and third of a page's samples."""
    return page if page.ndim == 2 else page[..., [2, 1, 0, *range(3, page.shape[2])]]
