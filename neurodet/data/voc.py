"""PASCAL VOC's XML, which labelImg, CVAT and SIXray write too."""

import math
from pathlib import Path
from xml.etree import ElementTree

from neurodet.data.classes import tidy
from neurodet.data.markings import Mark, Marking, declared_size
from neurodet.errors import NeurodetError, reading


def read_voc(path: Path, image: Path) -> Marking:
    with reading(path, "VOC annotation"):
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation" and root.find("object") is None:
            raise NeurodetError(f"it holds <{root.tag}>, where VOC has <annotation>")
        size = declared_size(*(_text(root, f"size/{side}", "0") for side in ("width", "height")))
        # SIXray has objects with nothing in them.
        objects = [each for each in root.findall("object") if "".join(each.itertext()).strip()]
        return Marking(path, image, list(map(_mark, objects)), size)


def _mark(element: ElementTree.Element) -> Mark:
    if element.find("robndbox") is not None:  # roLabelImg's
        tags = ("cx", "cy", "w", "h", "angle")
        x, y, w, h, angle = (float(_text(element, f"robndbox/{tag}")) for tag in tags)
        box, degrees = (x - w / 2, y - h / 2, x + w / 2, y + h / 2), math.degrees(angle)
    else:
        corners = ("xmin", "ymin", "xmax", "ymax")
        x1, y1, x2, y2 = (float(_text(element, f"bndbox/{tag}")) for tag in corners)
        box = x1 - 1, y1 - 1, x2, y2  # VOC numbers pixels from 1 and includes both ends
        degrees = float(_text(element, "attributes/attribute[name='rotation']/value", "0"))
    difficult = _text(element, "difficult", "0").lower() in ("1", "true")
    return Mark(tidy(_text(element, "name")), box, difficult=difficult).rotated(degrees)


def _text(element: ElementTree.Element, tag: str, default: str = "") -> str:
    if not (value := element.findtext(tag, "").strip() or default):
        raise NeurodetError(f"an object has no <{tag}>")
    return value
