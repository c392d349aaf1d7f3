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
from neurodet.detection.resize import Placement, fit
from neurodet.detection.selection import Boxes, Selection, select
from neurodet.detection.sources import Source, as_array, deferred, each, snapshot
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
    """A detector that is ready to run. `how` stands for `backend`, `schedule` and `steps`."""

    blueprint: Blueprint
    levels: int | None
    """L, or None for a float detector."""

    @abstractmethod
    def stream(self, frames: Iterable[np.ndarray], **how: Any) -> Iterator[Heads]:
        """The heads for each uint8 [height, width, 3] frame, in order. Frames share one size."""

    def reentrant(self, **how: Any) -> bool:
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

    @public
    def heads(self, pixels: Any, **how: Any) -> list[np.ndarray]:
        """From uint8 RGB [N, 3, H, W] to float32 [N, anchors·(5+classes), h, w], finest first."""
        pixels = as_array(pixels)
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[1] != 3:
            raise NeurodetError(
                f"pixels must be uint8 [N, 3, H, W], not {pixels.dtype} {list(pixels.shape)}"
            )
        count, _, height, width = pixels.shape
        limits.check_side(height)
        limits.check_side(width)
        shapes = self.blueprint.graph.shapes(height, width)
        heads = [np.empty((count, *shapes[h.name]), np.float32) for h in self.blueprint.graph.heads]
        for i, frame in enumerate(self.stream(pixels.transpose(0, 2, 3, 1), **how)):
            for head, values in zip(heads, frame, strict=True):
                head[i] = values
        return heads

    @public
    def detect(
        self,
        images: Source | Iterable[Source],
        confidence: float = Selection.confidence,
        iou: float = Selection.iou,
        **how: Any,
    ) -> list[list[Detection]]:
        """The detections in each image, best first. A folder stands for its images."""
        listed = (
            list(each(images)) if isinstance(images, str | Path | list | tuple) else each(images)
        )
        results = []
        for found in self.find(listed, Selection(confidence, iou), **how):
            if isinstance(found, NeurodetError):
                raise found
            results.append(self.named(found.boxes))
        return results

    def spikes(self, image: Source, **how: Any) -> dict[str, np.ndarray]:
        """Each layer's spikes for one image, as uint8 [steps, channels, height, width]."""
        raise NeurodetError("only a spiking network has spikes: make one with `neurodet export`")

    def find(
        self, images: Iterable[Source], selection: Selection, **how: Any
    ) -> Iterator[Found | NeurodetError]:
        """Stream results in order. An unreadable image gives its error, and the rest go on."""
        threads = thread_count()
        if isinstance(images, Sequence) and len(images) >= RUN * threads and self.reentrant(**how):
            runs = parallel_map(
                lambda run: list(self._found(list(self.fitted(run)), selection, how)),
                batched(images, RUN),
                threads,
            )
            yield from chain.from_iterable(runs)
        else:
            yield from self._found(self.fitted(images), selection, how)

    def _found(
        self, images: Iterable[Fitted | NeurodetError], selection: Selection, how: dict[str, Any]
    ) -> Iterator[Found | NeurodetError]:
        waiting: deque[Placement | NeurodetError] = deque()

        def frames() -> Iterator[np.ndarray]:
            for fitted in images:
                if isinstance(fitted, NeurodetError):
                    waiting.append(fitted)
                else:
                    waiting.append(fitted[1])
                    yield fitted[0]

        for heads in self.stream(frames(), **how):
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

        held = map(deferred if isinstance(images, Sequence) else snapshot, images)
        return parallel_map(fit_or_fail, held, thread_count())
