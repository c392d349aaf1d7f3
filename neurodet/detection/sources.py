"""From what users pass as an image to pixels, and to the network's frames."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from neurodet.data.images import expand, read_image
from neurodet.detection.resize import fit
from neurodet.errors import NeurodetError
from neurodet.graph.blueprint import Blueprint
from neurodet.threads import parallel_map, thread_count

Source = str | Path | np.ndarray | Image.Image
"""An image file, a uint8 RGB array [height, width, 3], or a Pillow image."""


def frames_of(images: Iterable[Source], blueprint: Blueprint) -> Iterator[np.ndarray]:
    """Images as the network sees them: uint8 [size, size, 3]."""

    def frame(image: Source) -> np.ndarray:
        return fit(pixels_of(image), blueprint.size, blueprint.resize)[0]

    return parallel_map(frame, images, thread_count())


def pixels_of(image: Source) -> np.ndarray:
    if isinstance(image, str | Path):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return np.asarray(upright.convert("RGB"))
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise NeurodetError(
            f"an image must be uint8 [height, width, 3], not {image.dtype} {list(image.shape)}"
        )
    return image


def each(images: Source | Iterable[Source]) -> Iterator[Source]:
    """One image or many, with a folder standing for its images."""
    if isinstance(images, str | Path | Image.Image) or getattr(images, "ndim", 4) < 4:
        images = [images]  # type: ignore[list-item]
    for image in images:
        yield from expand([Path(image)]) if isinstance(image, str | Path) else [image]
