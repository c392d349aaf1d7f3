"""Finding and decoding image files."""

import io
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from neurodet import limits
from neurodet.errors import NeurodetError, reading

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}


def images_in(folder: Path) -> list[Path]:
    """The images in a folder and below it, by name. Hidden files and folders do not count."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    depth = len(folder.parts)
    return sorted(p for p in found if not any(part[0] == "." for part in p.parts[depth:]))


def expand(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder among the paths by its images."""
    files = []
    for path in paths:
        inside = images_in(path) if path.is_dir() else [path]
        if not inside:
            raise NeurodetError(f"{path} holds no images")
        files += inside
    return files


def read_image(path: Path) -> np.ndarray:
    """An image as upright uint8 RGB, [height, width, 3]."""
    with reading(path, "image"):
        data = path.read_bytes()
        # Pillow reads the header alone, so an oversized image is refused before it is decoded.
        width, height = _claimed_size(data)
        limits.check("the number of pixels", width * height, limits.IMAGE_PIXELS)
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        if image is None:
            raise ValueError("it is truncated or damaged")
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def _claimed_size(data: bytes) -> tuple[int, int]:
    try:
        return Image.open(io.BytesIO(data)).size
    except Image.UnidentifiedImageError:
        raise ValueError("its format is unknown") from None
