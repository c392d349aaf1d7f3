"""PASCAL VOC folders: `Annotations`, `JPEGImages` and `ImageSets/Main`."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from neurodet.data.dataset import Dataset, Label, Sample, clipped, spellings
from neurodet.data.images import images_in, read_image
from neurodet.errors import NeurodetError, reading


def read_voc(folder: Path, split: str) -> Dataset:
    images = {image.stem: image for image in images_in(folder / "JPEGImages")}
    lists = [folder / "ImageSets" / "Main" / f"{name}.txt" for name in spellings(split)]
    listing = next((path for path in lists if path.exists()), None)
    if listing is None:
        raise NeurodetError(f"{folder} has no `{split}` split: {lists[0]} does not exist")
    with reading(listing, "list of images"):
        stems = [line.strip() for line in listing.read_text("utf-8-sig").splitlines()]
        if missing := [stem for stem in stems if stem and stem not in images]:
            raise NeurodetError(f"image {missing[0]!r} is not in JPEGImages")
    objects = {
        images[stem]: _objects(folder / "Annotations" / f"{stem}.xml", images[stem])
        for stem in filter(None, stems)
    }
    classes = sorted({name for found in objects.values() for name, _ in found})
    samples = (
        Sample(image, tuple(replace(label, category=classes.index(name)) for name, label in found))
        for image, found in objects.items()
    )
    return Dataset(tuple(classes), tuple(samples))


def _objects(path: Path, image: Path) -> list[tuple[str, Label]]:
    if not path.exists():
        return []
    with reading(path, "VOC annotation"):
        root = ElementTree.parse(path).getroot()
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        if not width * height:  # LabelImg writes zeros for some images
            height, width = read_image(image).shape[:2]
        return list(dict.fromkeys(_object(o, width, height) for o in root.findall("object")))


def _object(element: ElementTree.Element, width: float, height: float) -> tuple[str, Label]:
    def text(tag: str) -> str:
        if not (value := element.findtext(tag, "").strip()):
            raise NeurodetError(f"an object has no <{tag}>")
        return value

    x1, y1, x2, y2 = (float(text(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax"))
    # VOC numbers pixels from 1 and includes both ends.
    box = clipped((x1 - 1) / width, (y1 - 1) / height, x2 / width, y2 / height)
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return text("name"), Label(0, box, difficult=difficult)
