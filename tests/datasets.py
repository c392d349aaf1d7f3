"""Small data sets in many layouts. Each image holds one knife, in `BOX`."""

import json
import zlib

import numpy as np
import pytest
from PIL import Image

BOX = pytest.approx((0.25, 0.5, 0.75, 1.0), abs=1e-3)
ROW = "1 0.5 0.75 0.5 0.5\n"
NAMES = "names: [gun, knife]\n"
XML = """<annotation><size><width>40</width><height>20</height></size><object><name>knife</name>
<difficult>0</difficult><bndbox><xmin>11</xmin><ymin>11</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>
</object></annotation>"""


def write(folder, files):
    """None stands for a 40x20 image that is like no other."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            Image.fromarray(rng.integers(0, 256, (20, 40, 3), np.uint8)).save(folder / name)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def coco(*names, size=(40, 20), bbox=(10, 10, 20, 10), **more):
    images = [
        {"id": i, "file_name": name, "width": size[0], "height": size[1]}
        for i, name in enumerate(names)
    ]
    boxes = [{"id": i, "image_id": i, "category_id": 1, "bbox": bbox} for i in range(len(names))]
    categories = [{"id": 1, "name": "knife"}]
    annotations = [box | more for box in boxes]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def labelled(*stems):
    """Images with YOLO label files beside them."""
    return {f"{s}{end}": row for s in stems for end, row in ((".png", None), (".txt", ROW))}


def knives(dataset):
    """The names of the images, each of which must have been read with its knife."""
    for sample in dataset.samples:
        assert [(dataset.classes[o.category], o.box) for o in sample.labels] == [("knife", BOX)]
    return [image.stem for image in dataset.images]
