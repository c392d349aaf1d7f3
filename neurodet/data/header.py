"""What an image file says about itself, without decoding its pixels."""

import re
from dataclasses import dataclass
from typing import IO, Any

from PIL import ExifTags, Image

from neurodet import limits

Tag = ExifTags.Base
TIFF_MAGIC = (b"II*\0", b"MM\0*")
NEW_SUBFILE_TYPE, REDUCED, MAX_FLOAT_SAMPLE = 254, 1, 341


@dataclass(frozen=True)
class Header:
    format: str
    size: tuple[int, int]
    """The upright image's width and height."""
    orientation: int = 1
    """EXIF's code for how the stored pixels lie."""
    white: float | None = None
    """The largest sample, where the file declares more than the width of its container."""
    inverted: bool = False
    """Whether zero is white."""
    deep: bool = False
    """Whether its samples may be other than bytes from 0 to 255."""
    pages: tuple[int, ...] = (0,)
    """The numbers of its pages or frames, thumbnails aside."""


def read_header(file: IO[bytes], page: int = 0) -> Header:
    start = file.read(256)
    file.seek(0)
    try:
        image = Image.open(file)
    except Image.UnidentifiedImageError:
        if not start.startswith(TIFF_MAGIC):
            raise ValueError("its format is unknown; save it as PNG, JPEG or TIFF") from None
        # Pillow has no mode for such samples as coloured floats, but it does read their tags.
        file.seek(0)
        (tags := Image.Exif()).load(file.read())
        header = _tiff(tags, (0,))
    else:
        header = _opened(image, start, page)
    limits.check("the number of pixels", header.size[0] * header.size[1], limits.IMAGE_PIXELS)
    return header


def _opened(image: Any, start: bytes, page: int) -> Header:
    if image.format == "TIFF":
        pages = [0]
        for number in range(1, image.n_frames):
            image.seek(number)
            if not image.tag_v2.get(NEW_SUBFILE_TYPE, 0) & REDUCED:
                pages.append(number)
        image.seek(page)
        return _tiff(image.tag_v2, tuple(pages))
    # A PNG's own `getexif` would decode it, to look behind the pixels.
    orientation = Image.Image.getexif(image).get(Tag.Orientation, 1)
    white, deep = None, image.mode.startswith(("I", "F")) or image.format == "JPEG2000"
    if image.format == "PNG":
        deep = start[24] > 8
        if significant := re.search(rb"(?s)\0\0\0[\1-\4]sBIT(.)", start):
            white = 2 ** ord(significant[1]) - 1
    elif image.format == "PPM" and start[1:2] in b"2356":
        largest = int(re.sub(rb"#.*", b"", start).split()[3])
        white = largest if largest < 2**16 - 1 else None
        deep = largest > 255 or (largest < 255 and start[1:2] in b"56")  # OpenCV scales text
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO: a phone's JPEG
    size = _upright(image.size, orientation)
    return Header(image.format, size, orientation, white, False, deep, tuple(range(frames)))


def _tiff(tags: Any, pages: tuple[int, ...]) -> Header:
    def first(tag: int, default: Any = None) -> Any:
        value = tags.get(tag, default)
        return value[0] if isinstance(value, tuple) else value

    bits, orientation = first(Tag.BitsPerSample, 1), first(Tag.Orientation, 1)
    channels, planar = first(Tag.SamplesPerPixel, 1), first(Tag.PlanarConfiguration) == 2
    if bits > 8 and (channels == 2 or (channels > 1 and planar)):  # OpenCV would garble these
        raise ValueError(
            f"it has {channels} {'separate planes' if planar else 'channels'} of {bits} bits; "
            "save it as grey or as interleaved RGB"
        )
    white = first(Tag.MaxSampleValue, first(MAX_FLOAT_SAMPLE))
    if 8 < bits < 16:  # OpenCV widens packed samples to 16 bits
        white = 2**16 - 1
    elif white == 2**bits - 1:
        white = None
    size = _upright((tags[Tag.ImageWidth], tags[Tag.ImageLength]), orientation)
    inverted = first(Tag.PhotometricInterpretation) == 0
    return Header("TIFF", size, orientation, white, inverted, bits > 8, pages)


def _upright(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation in (5, 6, 7, 8) else size
