"""Reading a video file or a camera, and writing a video, in RGB."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from neurodet.errors import NeurodetError
from neurodet.files import atomic

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".m4v": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
SUFFIXES = {*CODECS, ".webm", ".mpg", ".mpeg", ".wmv"}


class Video:
    """The frames of a file, or of the camera with this number."""

    def __init__(self, source: Path | int) -> None:
        self.name = f"camera {source}" if isinstance(source, int) else str(source)
        if isinstance(source, Path) and not source.is_file():
            raise NeurodetError(f"{source}: no such file")
        self.capture = cv2.VideoCapture(
            source if isinstance(source, int) else str(source.absolute())
        )
        if not self.capture.isOpened():
            raise NeurodetError(f"{self.name} cannot be opened as a video")
        self.rate = self.capture.get(cv2.CAP_PROP_FPS) or 30.0
        self.length = max(0, int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT))) or None

    def __iter__(self) -> Iterator[np.ndarray]:
        try:
            while (read := self.capture.read())[0]:
                yield cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
        finally:
            self.capture.release()


@contextmanager
def recording(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a frame. Ctrl-C ends the recording and keeps it."""
    if path.suffix.lower() not in CODECS:
        raise NeurodetError(f"{path}: a video's name must end in {', '.join(CODECS)}")
    writer, codec = cv2.VideoWriter(), cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()])
    with atomic(path) as draft:

        def write(frame: np.ndarray) -> None:
            if not (writer.isOpened() or writer.open(str(draft), codec, rate, frame.shape[1::-1])):
                raise NeurodetError(f"cannot write the video {path}")
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

        try:
            yield write
        finally:
            writer.release()


def live_source(path: Path) -> Path | int | None:
    """What `Video` takes, if this names a video file or a camera's number."""
    if str(path).isdecimal() and not path.exists():
        return int(str(path))
    return path if path.suffix.lower() in SUFFIXES else None
