"""What `neurodet.load` returns: a network with the steps from images to detections around it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np

from neurodet import limits
from neurodet.arguments import public
from neurodet.detection.options import DEFAULTS, RunOptions
from neurodet.detection.resize import Placement, fit
from neurodet.detection.selection import Boxes, Selection, select
from neurodet.detection.sources import Source, as_array, deferred, each, frames_of, snapshot
from neurodet.errors import NeurodetError
from neurodet.graph.blueprint import Blueprint
from neurodet.threads import parallel_map, thread_count

Heads = list[np.ndarray]
"""One frame's heads, each float32 [channels, height, width]."""

Fitted = tuple[np.ndarray, Placement]

RUN = 8
"""A thread takes this many images of a list through each stage in turn. That keeps the stage in
its cache, and spares it handing every image from thread to thread."""


@dataclass(frozen=True)
class Detection:
    name: str
    score: float
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in the upright image's own pixels."""

    def to_json(self) -> dict[str, Any]:
        return {"class": self.name, "score": self.score, "box": list(self.box)}


@dataclass(frozen=True)
class Found:
    """The boxes in one image, with the image's (width, height)."""

    boxes: Boxes
    size: tuple[int, int]


class Model(ABC):
    """A detector that is ready to run."""

    blueprint: Blueprint

    @abstractmethod
    def stream(
        self, frames: Iterable[np.ndarray], options: RunOptions = DEFAULTS
    ) -> Iterator[Heads]:
        """The heads for each uint8 [height, width, channels] frame, in order. All have one size."""

    def trains(self, frame: np.ndarray, options: RunOptions) -> dict[str, np.ndarray]:
        """What `spikes` gives, for a frame."""
        raise NeurodetError("only a spiking network has spikes: make one with `neurodet export`")

    def timing(self, options: RunOptions) -> str | None:
        """How it spends its time steps, if it takes any."""
        return None

    def reentrant(self, options: RunOptions = DEFAULTS) -> bool:
        """Whether a short stream on each thread is as cheap as one long stream."""
        return False

    def close(self) -> None:  # noqa: B027
        """Stop any backend that was started. The next call starts it again."""

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.blueprint.classes

    @property
    def levels(self) -> int | None:
        """L, or None for a float detector."""
        return self.blueprint.levels

    @public
    def heads(
        self,
        pixels: Any,
        *,
        backend: str | None = None,
        schedule: str | None = None,
        steps: int | None = None,
        per_layer: bool = False,
        host_layers: int = 0,
    ) -> list[np.ndarray]:
        """From uint8 RGB [N, C, H, W] to float32 maps [N, channels, h, w], finest first."""
        options = RunOptions.of(backend, schedule, steps, per_layer, host_layers)
        pixels, channels = as_array(pixels), self.blueprint.channels
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[1] != channels:
            raise NeurodetError(
                f"pixels must be uint8 [N, {channels}, H, W], "
                f"not {pixels.dtype} {list(pixels.shape)}"
            )
        count, _, height, width = pixels.shape
        limits.check_side(height)
        limits.check_side(width)
        heads = [
            np.empty((count, *shape), np.float32)
            for shape in self.blueprint.map_shapes(height, width)
        ]
        for i, frame in enumerate(self.stream(pixels.transpose(0, 2, 3, 1), options)):
            for head, values in zip(heads, frame, strict=True):
                head[i] = values
        return heads

    @public
    def detect(
        self,
        images: Source | Iterable[Source],
        confidence: float = Selection.confidence,
        iou: float = Selection.iou,
        *,
        backend: str | None = None,
        schedule: str | None = None,
        steps: int | None = None,
        per_layer: bool = False,
        host_layers: int = 0,
    ) -> list[list[Detection]]:
        """The detections in each image, best first. A folder stands for its images."""
        options = RunOptions.of(backend, schedule, steps, per_layer, host_layers)
        is_lazy = not isinstance(images, str | Path | list | tuple)
        listed = each(images) if is_lazy else list(each(images))
        results = []
        for found in self.find(listed, Selection(confidence, iou), options):
            if isinstance(found, NeurodetError):
                raise found
            results.append(self.named(found.boxes))
        return results

    @public
    def spikes(
        self,
        image: Source,
        *,
        backend: str | None = None,
        schedule: str | None = None,
        steps: int | None = None,
        per_layer: bool = False,
        host_layers: int = 0,
    ) -> dict[str, np.ndarray]:
        """Each layer's spikes for one image, as bytes [steps, channels, height, width]."""
        options = RunOptions.of(backend, schedule, steps, per_layer, host_layers)
        (frame,) = frames_of([image], self.blueprint)
        return self.trains(frame, options)

    def find(
        self, images: Iterable[Source], selection: Selection, options: RunOptions = DEFAULTS
    ) -> Iterator[Found | NeurodetError]:
        """Stream results in order. An unreadable image gives its error, and the rest go on."""
        self.blueprint.head_format.check_detects()
        threads = thread_count()
        if (
            isinstance(images, Sequence)
            and len(images) >= RUN * threads
            and self.reentrant(options)
        ):
            runs = parallel_map(
                lambda run: list(self._found(list(self.fitted(run)), selection, options)),
                batched(images, RUN),
                threads,
            )
            yield from chain.from_iterable(runs)
        else:
            yield from self._found(self.fitted(images), selection, options)

    def _found(
        self, images: Iterable[Fitted | NeurodetError], selection: Selection, options: RunOptions
    ) -> Iterator[Found | NeurodetError]:
        waiting: deque[Placement | NeurodetError] = deque()

        def frames() -> Iterator[np.ndarray]:
            for fitted in images:
                if isinstance(fitted, NeurodetError):
                    waiting.append(fitted)
                else:
                    waiting.append(fitted[1])
                    yield fitted[0]

        for heads in self.stream(frames(), options):
            while isinstance(place := waiting.popleft(), NeurodetError):
                yield place
            boxes = select(heads, self.blueprint, selection)
            yield Found(replace(boxes, corners=place.restore(boxes.corners)), place.original)
        yield from (error for error in waiting if isinstance(error, NeurodetError))

    def named(self, boxes: Boxes) -> list[Detection]:
        rows = zip(
            boxes.categories.tolist(), boxes.scores.tolist(), boxes.corners.tolist(), strict=True
        )
        return [Detection(self.classes[i], score, tuple(box)) for i, score, box in rows]

    def fitted(self, images: Iterable[Source]) -> Iterator[Fitted | NeurodetError]:
        """Each image as the network sees it, or why it cannot be read."""

        def fit_or_fail(pixels: Callable[[], np.ndarray]) -> Fitted | NeurodetError:
            try:
                return fit(pixels(), self.blueprint.size, self.blueprint.resize)
            except NeurodetError as error:
                return error

        hold = deferred if isinstance(images, Sequence) else snapshot
        held = (hold(image, self.blueprint.channels) for image in images)
        return parallel_map(fit_or_fail, held, thread_count())
