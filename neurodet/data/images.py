"""Decoding image files and Pillow images to upright uint8 RGB, [height, width, 3]."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from neurodet.data.depth import to_bytes
from neurodet.data.header import Header, read_header
from neurodet.errors import NeurodetError, reading
from neurodet.progress import note

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
PAGED = (".tif", ".tiff")
PLAIN = ("JPEG", "MPO", "PNG")
"""The formats of which OpenCV decodes every kind."""
DEEP_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")
FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""From EXIF's orientations to OpenCV's flips. Orientations from 5 on are transposed first."""

_noted: set[Path] = set()
"""Files whose unread pages have been mentioned. Training reads each file many times."""


def read_image(path: Path, data: bytes | None = None) -> np.ndarray:
    """`data` is the file's content, if that has been read. `a.tif#1` is a.tif's second page."""
    file, page = page_of(path)
    with reading(path, "image"):
        data = file.read_bytes() if data is None else data
        header = read_header(io.BytesIO(data), page or 0)
        if page is None and len(header.pages) > 1 and file not in _noted:
            _noted.add(file)
            note(f"{file} has {len(header.pages)} pages or frames; only the first is read")
        return _decode(data, header, page or 0)


def with_pages(files: Iterable[Path]) -> Iterator[Path]:
    """Replace each TIFF of several pages by `a.tif#0`, `a.tif#1` and so on."""
    for file in files:
        pages: tuple[int, ...] = ()
        if file.suffix.lower() in PAGED:
            # A damaged file is reported when it is decoded.
            with suppress(NeurodetError), reading(file, "image"), file.open("rb") as content:
                pages = read_header(content).pages
        yield from [Path(f"{file}#{page}") for page in pages] if len(pages) > 1 else [file]


def page_of(path: Path) -> tuple[Path, int | None]:
    """The file that a path means, and the page if it names one."""
    name, _, number = path.name.rpartition("#")
    if number.isdecimal() and name.lower().endswith(PAGED):
        return path.with_name(name), int(number)
    return path, None


def from_pillow(image: Image.Image) -> np.ndarray:
    if (data := _deep_file(image)) is not None:
        return _decode(data, read_header(io.BytesIO(data), image.tell()), image.tell())
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):
        return np.dstack([to_bytes(np.asarray(upright))] * 3)
    return np.asarray(upright.convert("RGB"))


def _deep_file(image: Image.Image) -> bytes | None:
    """The file behind an unchanged image of over 8 bits.

    Pillow drops the depth that such a file declares, and the low byte of its colours.
    """
    if image.format not in DEEP_FORMATS:
        return None
    if stream := getattr(image, "fp", None):
        stream.seek(0)
        data = stream.read()
    elif (file := Path(getattr(image, "filename", ""))).is_file():
        data = file.read_bytes()
    else:
        return None
    if not read_header(io.BytesIO(data), image.tell()).deep:
        return None
    stored = Image.open(io.BytesIO(data))
    stored.seek(image.tell())
    return data if stored.tobytes() == image.tobytes() else None


def _decode(data: bytes, header: Header, page: int) -> np.ndarray:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR if header.deep else cv2.IMREAD_COLOR
    # OpenCV turns a TIFF by itself, but misses some of the other places that hold an orientation.
    turned = header.orientation in range(2, 9) and header.format != "TIFF"
    flags |= cv2.IMREAD_IGNORE_ORIENTATION * turned
    samples = _samples(data, flags, page)
    if samples is None and data.startswith(JPEG_START):
        samples = _unfinished_jpeg(data, flags)
    if samples is None:
        unusual = f", or an unusual kind of {header.format} that has to be saved as PNG"
        raise ValueError(f"it is truncated or damaged{unusual * (header.format not in PLAIN)}")
    if turned:
        samples = _upright(samples, header.orientation)
    if header.deep:
        samples = to_bytes(samples, header.white)
        samples = 255 - samples if header.inverted else samples
    if samples.ndim == 2:
        return cv2.cvtColor(samples, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(samples, cv2.COLOR_BGR2RGB, dst=samples)


def _upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        samples = cv2.transpose(samples)
    return cv2.flip(samples, FLIPS[orientation]) if orientation in FLIPS else samples


def _samples(data: bytes, flags: int, page: int = 0) -> np.ndarray | None:
    content = np.frombuffer(data, np.uint8)
    if not page:
        return cv2.imdecode(content, flags)
    return next(iter(cv2.imdecodemulti(content, flags, range=(page, page + 1))[1]), None)


def _unfinished_jpeg(data: bytes, flags: int) -> np.ndarray | None:
    """A JPEG that lacks only its end marker gives the same pixels, whatever fills the gap."""
    plain, *others = (
        _samples(data.removesuffix(b"\xff") + filler * 256 + JPEG_END, flags)
        for filler in (b"", b"\x55", b"\xaa")
    )
    return plain if all(np.array_equal(plain, other) for other in others) else None  # type: ignore[arg-type]
