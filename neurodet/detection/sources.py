"""From what users pass as an image to pixels, and to the network's frames."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from neurodet.data.images import from_pillow
from neurodet.data.listing import expand
from neurodet.data.planes import MONO, RGB, from_rgb, read_channels
from neurodet.detection.resize import fit
from neurodet.errors import NeurodetError, reading
from neurodet.graph.blueprint import Blueprint
from neurodet.threads import parallel_map, thread_count

Source = str | Path | np.ndarray | Image.Image
"""An image file, a uint8 array [height, width, channels], or a Pillow image."""


def frames_of(images: Iterable[Source], blueprint: Blueprint) -> Iterator[np.ndarray]:
    """Images as the network sees them: uint8 [height, width, channels]."""

    def frame(image: Source) -> np.ndarray:
        return fit(pixels_of(image, blueprint.channels), blueprint.size, blueprint.resize)[0]

    return parallel_map(frame, images, thread_count())


def pixels_of(image: Source, channels: int = RGB) -> np.ndarray:
    """A model of one channel takes colour images too, as grey."""
    if isinstance(image, str | os.PathLike):
        return read_channels(Path(image), channels)
    if isinstance(image, Image.Image) and channels in (MONO, RGB):
        with reading(Path(getattr(image, "filename", "") or "the Pillow image"), "image"):
            return from_rgb(from_pillow(image), channels)
    pixels = as_array(image)
    if channels == MONO and pixels.dtype == np.uint8 and pixels.size:
        pixels = from_rgb(pixels, MONO) if pixels.shape[2:] == (RGB,) else np.atleast_3d(pixels)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (channels,) or not pixels.size:
        raise NeurodetError(
            f"an image must be a file, a Pillow image or a uint8 array "
            f"[height, width, {channels}], not {pixels.dtype} {list(pixels.shape)}"
        )
    return pixels


def as_array(values: object) -> np.ndarray:
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise NeurodetError(f"pixels must be a uint8 NumPy array: {error}") from None


def deferred(image: Source, channels: int) -> Callable[[], np.ndarray]:
    """What gives an image's pixels later, on another thread."""
    return partial(pixels_of, image, channels)


def snapshot(image: Source, channels: int) -> Callable[[], np.ndarray]:
    """Like `deferred`, for an image that its generator may close or overwrite with the next."""
    with suppress(OSError, NeurodetError):  # the fault shows again when the image is due
        if isinstance(image, str | os.PathLike):
            return partial(read_channels, Path(image), channels, Path(image).read_bytes())
        return deferred(pixels_of(image, channels).copy(), channels)
    return deferred(image, channels)


def each(images: Source | Iterable[Source]) -> Iterator[Source]:
    """One image or many, with a folder standing for its images."""
    if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
        images = [images]  # type: ignore[list-item]
    for image in images:
        yield from expand([image]) if isinstance(image, str | os.PathLike) else [image]
