"""Detecting objects in a video file or from a camera."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurodet.arguments import public
from neurodet.data.recording import VIDEO, recording
from neurodet.data.video import Camera, Numbered, Video
from neurodet.detection.drawing import annotated
from neurodet.detection.model import Detection, Model
from neurodet.detection.options import RunOptions
from neurodet.detection.selection import Selection
from neurodet.errors import NeurodetError
from neurodet.files import Output, claim
from neurodet.progress import track
from neurodet.tasks.load import ModelOrPath, opened

Window = Callable[[np.ndarray], bool]
"""Shows a frame, and tells whether it is still open."""


@dataclass(frozen=True)
class Frame:
    number: int
    detections: list[Detection]
    rate: float
    """Frames per second over the last few, with decoding and drawing."""


@public
def watch(
    model: ModelOrPath,
    source: str | Path | int,
    save: str | Path | None = None,
    show: bool = False,
    confidence: float = Selection.confidence,
    iou: float = Selection.iou,
    *,
    force: bool = False,
    backend: str | None = None,
    schedule: str | None = None,
    steps: int | None = None,
    per_layer: bool = False,
    host_layers: int = 0,
) -> Generator[Frame]:
    """The detections in each frame of a video file, or of the camera with this number.

    `show` opens a window, and `save` is a video to write. That of a file appears only after the
    last frame. That of a camera is kept when Ctrl-C, the window or the caller ends the run. A
    damaged file gives every frame that it can, and then raises.
    """
    options = RunOptions.of(backend, schedule, steps, per_layer, host_layers)
    output = Output(Path(save), VIDEO, force) if save else None
    claim([output] if output else [], [None if isinstance(source, int) else source])
    detector, selection = opened(model), Selection(confidence, iou)
    video = Camera(source) if isinstance(source, int) else Video(Path(source))
    frames = _detected(detector, video, selection, options)
    return _presented(frames, video, output, _window(video.name) if show else None)


def _detected(
    model: Model, video: Video | Camera, selection: Selection, options: RunOptions
) -> Generator[tuple[Frame, np.ndarray]]:
    pending: deque[Numbered] = deque()
    moments = deque([time.perf_counter()], maxlen=30)

    def frames() -> Iterator[np.ndarray]:
        for number, pixels in video:
            pending.append((number, pixels))
            yield pixels

    # A stream reads ahead, which would make a camera's boxes late.
    streams = ([frame] for frame in frames()) if isinstance(video, Camera) else [frames()]
    results = (found for each in streams for found in model.find(each, selection, options))
    for found in track(results, "Detecting", video.length):
        if isinstance(found, NeurodetError):
            raise found
        moments.append(time.perf_counter())
        rate = (len(moments) - 1) / (moments[-1] - moments[0])
        number, pixels = pending.popleft()
        yield Frame(number, model.named(found.boxes), rate), pixels
    if len(moments) == 1:
        raise NeurodetError(f"{video.name} has no frame that can be decoded")


def _presented(
    frames: Generator[tuple[Frame, np.ndarray]],
    video: Video | Camera,
    output: Output | None,
    window: Window | None,
) -> Generator[Frame]:
    live, record = isinstance(video, Camera), None
    normal_ends = (KeyboardInterrupt, GeneratorExit) if live else ()
    with ExitStack() as stack, closing(video), closing(frames), suppress(*normal_ends):
        for frame, pixels in frames:
            if output or window:
                caption = f"{frame.rate:.0f} frames/s"
                pixels = np.asarray(annotated(pixels, frame.detections, caption))
            if output:
                record = record or stack.enter_context(recording(output, video.rate))
                record(pixels)
            yield frame
            if window and not window(pixels):
                window = None
                if live or not output:  # a file's copy is finished out of sight
                    return
        if video.damage and output and output.path.exists() and not output.force:
            raise NeurodetError(
                f"{video.damage}. {output.path} is left as it was; add --force to replace it"
            )
    if video.damage:
        raise NeurodetError(video.damage)


def _window(title: str) -> Window:
    from matplotlib import pyplot

    figure = pyplot.figure(title)
    if figure.canvas.required_interactive_framework is None:
        raise NeurodetError("there is no screen to show the video on; write it with --save")
    axes = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])

    def show(frame: np.ndarray) -> bool:
        if pyplot.fignum_exists(title):
            (axes.images[0] if axes.images else axes.imshow(frame)).set_data(frame)
            pyplot.pause(0.001)
        return pyplot.fignum_exists(title)

    return show
