"""Detecting objects in a video file or from a camera."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurodet.data.video import Video, recording
from neurodet.detection.drawing import annotated
from neurodet.detection.model import Detection
from neurodet.detection.selection import Selection
from neurodet.errors import NeurodetError
from neurodet.files import check_output
from neurodet.progress import track
from neurodet.tasks.loading import ModelOrPath, opened


@dataclass(frozen=True)
class Frame:
    number: int
    detections: list[Detection]
    rate: float
    """Frames per second over the last few, with decoding and drawing."""


def watch(
    model: ModelOrPath,
    source: str | Path | int,
    save: str | Path | None = None,
    show: bool = False,
    confidence: float = Selection.confidence,
    iou: float = Selection.iou,
    **how: Any,
) -> Iterator[Frame]:
    """The detections in each frame of a video file, or of the camera with this number.

    `save` is a video file to write, and `show` opens a window. Ctrl-C or closing it ends the run.
    """
    detector, video = opened(model), Video(source if isinstance(source, int) else Path(source))
    pending: deque[np.ndarray] = deque()
    moments = deque([time.perf_counter()], maxlen=30)

    def frames() -> Iterator[np.ndarray]:
        for frame in video:
            pending.append(frame)
            yield frame

    with ExitStack() as stack, suppress(KeyboardInterrupt, GeneratorExit):
        outlets = [_window(video.name)] if show else []
        if save:
            check_output(Path(save), Path(str(source)))
            outlets.append(stack.enter_context(recording(Path(save), video.rate)))
        # A stream reads ahead, which would make a camera's boxes late.
        streams = ([frame] for frame in frames()) if isinstance(source, int) else [frames()]
        selection = Selection(confidence, iou)
        results = (found for each in streams for found in detector.find(each, selection, **how))
        for number, found in enumerate(track(results, "Detecting", video.length)):
            if isinstance(found, NeurodetError):
                raise found
            moments.append(time.perf_counter())
            rate = (len(moments) - 1) / (moments[-1] - moments[0])
            pixels, detections = pending.popleft(), detector.named(found.boxes)
            for outlet in outlets:
                outlet(np.asarray(annotated(pixels, detections, f"{rate:.0f} frames/s")))
            yield Frame(number, detections, rate)
        if len(moments) == 1:
            raise NeurodetError(f"{video.name} has no frame that can be decoded")


def _window(title: str) -> Callable[[np.ndarray], None]:
    from matplotlib import pyplot

    figure = pyplot.figure(title)
    if figure.canvas.required_interactive_framework is None:
        raise NeurodetError("there is no screen to show the video on; write it with --save")
    axes = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])

    def show(frame: np.ndarray) -> None:
        if not pyplot.fignum_exists(title):
            raise KeyboardInterrupt
        (axes.images[0] if axes.images else axes.imshow(frame)).set_data(frame)
        pyplot.pause(0.001)

    return show
