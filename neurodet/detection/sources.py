"""From what users pass as an image to pixels, and to the network's frames."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from neurodet.data.images import from_pillow, read_image
from neurodet.data.listing import expand
from neurodet.detection.resize import fit
from neurodet.errors import NeurodetError, reading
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
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        with reading(Path(getattr(image, "filename", "") or "the Pillow image"), "image"):
            return from_pillow(image)
    pixels = as_array(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise NeurodetError(
            "an image must be a file, a Pillow image or a uint8 RGB array [height, width, 3], "
            f"not {pixels.dtype} {list(pixels.shape)}"
        )
    return pixels


def as_array(values: object) -> np.ndarray:
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise NeurodetError(f"pixels must be a uint8 NumPy array: {error}") from None


def deferred(image: Source) -> Callable[[], np.ndarray]:
    """What gives an image's pixels later, on another thread."""
    return partial(pixels_of, image)


def snapshot(image: Source) -> Callable[[], np.ndarray]:
    """Like `deferred`, for an image that its generator may close or overwrite with the next."""
    with suppress(OSError, NeurodetError):  # the fault shows again when the image is due
        if isinstance(image, str | os.PathLike):
            return partial(read_image, Path(image), Path(image).read_bytes())
        return deferred(pixels_of(image).copy())
    return deferred(image)


def each(images: Source | Iterable[Source]) -> Iterator[Source]:
    """One image or many, with a folder standing for its images."""
    if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
        images = [images]  # type: ignore[list-item]
    for image in images:
        yield from expand([image]) if isinstance(image, str | os.PathLike) else [image]
