"""Boxes and captions on a picture."""

import colorsys
import zlib
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from neurodet.detection.fonts import lettering
from neurodet.detection.model import Detection
from neurodet.text import printable


def annotated(
    pixels: np.ndarray, detections: Iterable[Detection], caption: str = ""
) -> Image.Image:
    picture = Image.fromarray(pixels)
    scale = max(1.0, max(picture.size) / 480)
    draw = ImageDraw.Draw(picture)

    def tag(x: float, y: float, text: str, colour: tuple[int, ...]) -> None:
        text, font = lettering(printable(text), round(12 * scale))
        _, _, width, height = draw.textbbox((0, 0), text, font)
        x, y = max(0, min(x, picture.width - width - 4)), max(0, y - height - 2)
        draw.rectangle((x, y, x + width + 4, y + height + 2), colour)
        draw.text((x + 2, y), text, "white", font)

    for detection in sorted(detections, key=lambda found: found.score):
        hue = zlib.crc32(detection.name.encode()) % 360 / 360
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.9, 0.65))
        draw.rectangle(detection.box, outline=colour, width=round(2 * scale))
        tag(*detection.box[:2], f"{detection.name} {detection.score:.2f}", colour)
    if caption:
        tag(0, picture.height, caption, (0, 0, 0))
    return picture
