"""Random training pictures that suit the kind of image.

Photos have an up, so they are mirrored, scaled, recoloured and tiled into mosaics. A scan shows
how much radiation passes, so it has no up, and laying one thing over another multiplies their
pixels. Scans are therefore turned freely, overlaid, and given objects cut from other scans.
"""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from neurodet.data.dataset import Dataset, Label
from neurodet.data.images import read_image
from neurodet.data.planes import MONO, RGB, from_rgb, read_channels
from neurodet.detection.resize import GREY, Placement
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.size import Size
from neurodet.threads import parallel_map

Style = Literal["photo", "scan", "none"]

CACHE_BYTES = 3 * 2**30
OVERSAMPLE = 1.25
"""Images are cached this much above the input size, so that zooming in keeps detail."""
LEAST_VISIBLE = 0.3


@dataclass(frozen=True)
class Scene:
    image: np.ndarray
    categories: list[int]
    points: np.ndarray
    """Along each object's edge in turn, in pixels."""
    bounds: np.ndarray
    """Where each object's points start, and where the last one's end."""

    def outline(self, number: int) -> np.ndarray:
        return self.points[self.bounds[number] : self.bounds[number + 1]]


def guess_style(dataset: Dataset) -> Style:
    """Scans are mostly empty air, which is white."""
    medians = [np.median(read_image(s.image)[::8, ::8].min(2)) for s in dataset.subset(24).samples]
    return "scan" if np.median(medians) > 190 else "photo"


class Augmenter:
    def __init__(self, dataset: Dataset, blueprint: Blueprint, style: Style) -> None:
        self.dataset, self.blueprint, self.style = dataset, blueprint, style
        self.size = max(blueprint.size)
        """Frames are made square, and then cut to the input's size."""
        self.depth = RGB if blueprint.channels == MONO else blueprint.channels
        if self.depth != RGB:  # whose channels are not colours
            self.style = "none"
        self.fill = (255 if style == "scan" else GREY,) * 4
        self._room = min(
            len(dataset), CACHE_BYTES // int(self.depth * (OVERSAMPLE * self.size) ** 2)
        )
        self._scenes: dict[int, Scene] = {}
        outlined: dict[int, list[tuple[int, int]]] = {}
        for i, sample in enumerate(dataset.samples):
            for j, label in enumerate(_learnable(sample.labels)):
                if label.polygon:
                    outlined.setdefault(label.category, []).append((i, j))
        self._outlined = list(outlined.values())

    def __call__(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A frame, and its objects as rows of category, x1, y1, x2, y2."""
        if self.style == "none":
            image, objects = self._warp(self._scene(index), np.eye(2) / OVERSAMPLE, np.zeros(2))
        else:
            image, objects = (self._scan if self.style == "scan" else self._photo)(index, rng)
            image = cv2.LUT(image, self._tones(rng))
        return self._cut(from_rgb(image, self.blueprint.channels), objects)

    def _cut(self, image: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width, height = size = self.blueprint.size
        if width == height:
            return image, objects
        x, y = (self.size - width) // 2, (self.size - height) // 2
        boxes = (objects[:, 1:] - (x, y, x, y)).clip(0, (*size, *size))
        seen, whole = ((each[:, 2:] - each[:, :2]).prod(1) for each in (boxes, objects[:, 1:]))
        kept = np.c_[objects[:, 0], boxes][seen > LEAST_VISIBLE * whole]
        return image[y : y + height, x : x + width], kept

    def preload(self, threads: int) -> None:
        """Fill the cache now, so that worker processes share it."""
        list(parallel_map(self._scene, range(self._room), threads))

    def _photo(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if rng.random() < 0.7:
            shift = rng.uniform(-0.15, 0.15, 2) * self.size
            image, objects = self._warp(self._scene(index), _distortion(rng, 0.8, 1.4), shift)
        else:
            image, objects = self._mosaic(index, rng)
        grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        saturation = rng.uniform(0.6, 1.4)
        return cv2.addWeighted(image, saturation, grey, 1 - saturation, 0), objects

    def _mosaic(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        half, tiles, objects = self.size // 2, [], []
        for n, i in enumerate([index, *rng.integers(len(self.dataset), size=3)]):
            shift = rng.uniform(-0.1, 0.1, 2) * self.size
            tile, found = self._warp(self._scene(i), _distortion(rng, 0.55, 0.9), shift, half)
            tiles.append(tile)
            objects.append(found + np.array((0, n % 2, n // 2, n % 2, n // 2)) * half)
        return np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]), np.vstack(objects)

    def _scan(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        image, objects = self._turned(index, rng, 0.12)
        if rng.random() < 0.3:
            other, more = self._turned(int(rng.integers(len(self.dataset))), rng, 0.3)
            image, objects = cv2.multiply(image, other, scale=1 / 255), np.vstack([objects, more])
        for _ in range(rng.integers(4) if self._outlined else 0):
            objects = np.vstack([objects, self._project(image, objects, rng)])
        return image, objects

    def _turned(
        self, index: int, rng: np.random.Generator, reach: float
    ) -> tuple[np.ndarray, np.ndarray]:
        # Without an outline, only right angles keep a box tight.
        free = all(label.polygon for label in self.dataset.samples[index].labels)
        matrix = _rotation(rng.uniform(0, 4) if free else int(rng.integers(4)))
        shift = rng.uniform(-reach, reach, 2) * self.size
        return self._warp(self._scene(index), matrix @ _distortion(rng, 0.75, 1.3), shift)

    def _project(
        self, image: np.ndarray, present: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Lay an object of a random class over the scan, where it hides the fewest others."""
        choices = self._outlined[rng.integers(len(self._outlined))]
        i, j = choices[rng.integers(len(choices))]
        scene = self._scene(i)
        matrix = _rotation(rng.uniform(0, 4)) @ _distortion(rng, 0.75, 1.3)
        outline = scene.outline(j) @ matrix.T
        corner, margin = outline.min(0), int(rng.integers(2, 7))
        w, h = extent = np.ceil(outline.max(0) - corner).astype(int) + 2 * margin
        if max(w, h) >= self.size:
            return np.zeros((0, 5))
        patch = cv2.warpAffine(
            scene.image, np.c_[matrix, margin - corner], (w, h), borderValue=self.fill
        )
        outline += margin - corner
        mask, points = np.zeros((h, w, 3), np.uint8), [outline.round().astype(np.int32)]
        cv2.polylines(cv2.fillPoly(mask, points, self.fill), points, True, self.fill, margin)
        shadow = cv2.multiply(255 - patch, cv2.blur(mask, (margin, margin)), scale=1 / 255)
        spots = rng.integers(self.size - extent, size=(3, 2))
        overlaps = np.minimum(spots[:, None] + extent, present[:, 3:])
        overlaps -= np.maximum(spots[:, None], present[:, 1:3])
        x, y = spot = spots[overlaps.clip(0).prod(2).sum(1).argmin()]
        window = image[y : y + h, x : x + w]
        window[:] = cv2.multiply(window, 255 - shadow, scale=1 / 255)
        return np.r_[scene.categories[j], outline.min(0) + spot, outline.max(0) + spot][None]

    def _warp(
        self, scene: Scene, matrix: np.ndarray, shift: np.ndarray, side: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Transform a scene about its centre, and box what stays in view of each object."""
        side = side or self.size
        offset = side / 2 + shift - matrix @ scene.image.shape[1::-1] / 2
        # OpenCV counts from pixel centres, and labels count from pixel corners.
        affine = np.c_[matrix, offset + matrix.sum(1) / 2 - 0.5]
        image = cv2.warpAffine(scene.image, affine, (side, side), borderValue=self.fill)
        return image, _boxes(scene, scene.points @ matrix.T + offset, side)

    def _tones(self, rng: np.random.Generator) -> np.ndarray:
        gamma = np.exp(rng.uniform(-0.35, 0.35))
        gain = rng.uniform(0.95, 1.03) if self.style == "scan" else rng.uniform(0.7, 1.3)
        return (255 * gain * np.linspace(0, 1, 256) ** gamma).clip(0, 255).round().astype(np.uint8)

    def _scene(self, index: int) -> Scene:
        scene = self._scenes.get(index) or self._read(index)
        return self._scenes.setdefault(index, scene) if index < self._room else scene

    def _read(self, index: int) -> Scene:
        sample = self.dataset.samples[index]
        image = read_channels(sample.image, self.depth)
        size = Size(*(round(OVERSAMPLE * side) for side in self.blueprint.size))
        scaled = Placement.of(image.shape[1], image.shape[0], size, self.blueprint.resize).scaled
        labels = _learnable(sample.labels)
        outlines = [_outline(label) for label in labels]
        return Scene(
            cv2.resize(image, scaled, interpolation=cv2.INTER_AREA),
            [label.category for label in labels],
            np.vstack([np.zeros((0, 2)), *outlines]) * scaled,
            np.cumsum([0, *map(len, outlines)]),
        )


def _boxes(scene: Scene, points: np.ndarray, side: int) -> np.ndarray:
    """Rows of category and corners for the objects that stay in view, given their moved points."""
    if not scene.categories:
        return np.zeros((0, 5))
    starts, lengths = scene.bounds[:-1], np.diff(scene.bounds)
    inside = points.clip(0, side)
    near = np.maximum(*np.abs(inside - points).T) < 2
    # An object that is mostly in view is boxed by that part of its edge alone.
    mostly = np.add.reduceat(near, starts, dtype=int) > lengths / 2
    seen = (near | ~mostly.repeat(lengths))[:, None]
    low = np.minimum.reduceat(np.where(seen, inside, np.inf), starts)
    high = np.maximum.reduceat(np.where(seen, inside, -np.inf), starts)
    whole = (np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)).prod(1)
    visible = ((high - low).min(1) >= 2) & ((high - low).prod(1) > LEAST_VISIBLE * whole)
    return np.column_stack([scene.categories, low, high])[visible]


def _learnable(labels: tuple[Label, ...]) -> list[Label]:
    return [label for label in labels if not label.crowd]


def _outline(label: Label) -> np.ndarray:
    """Points along the edge, dense enough to follow it where the frame cuts it."""
    x1, y1, x2, y2 = label.box
    corners = np.array(label.polygon or ((x1, y1), (x2, y1), (x2, y2), (x1, y2)))
    shares = np.linspace(0, 1, max(2, 64 // len(corners)), endpoint=False)[:, None]
    edges = np.roll(corners, -1, 0) - corners
    return (corners[:, None] + shares * edges[:, None]).reshape(-1, 2)


def _rotation(quarters: float) -> np.ndarray:
    cos, sin = np.cos(quarters * np.pi / 2), np.sin(quarters * np.pi / 2)
    return np.array([[cos, -sin], [sin, cos]])


def _distortion(rng: np.random.Generator, least: float, most: float) -> np.ndarray:
    """A random zoom between two factors, with a slight stretch and perhaps a mirror."""
    zoom = np.exp(rng.uniform(np.log(least), np.log(most))) / OVERSAMPLE
    stretch = np.exp(rng.uniform(-0.12, 0.12))
    return np.diag([zoom * stretch * (1 if rng.random() < 0.5 else -1), zoom / stretch])
