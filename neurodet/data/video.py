"""Reading a video file or a camera, in RGB."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from neurodet import limits
from neurodet.data.depth import to_bytes
from neurodet.errors import NeurodetError, reading
from neurodet.text import count

USUAL_RATE = 30.0
_QUIET = logging.NullHandler()

Numbered = tuple[int, np.ndarray]


class Camera:
    """The frames of the camera with this number, until it stops."""

    length = damage = None

    def __init__(self, number: int) -> None:
        self.name, self.capture = f"camera {number}", cv2.VideoCapture(number)
        if not self.capture.isOpened():
            raise NeurodetError(f"{self.name} cannot be opened")
        self.rate = _plausible(self.capture.get(cv2.CAP_PROP_FPS))

    def __iter__(self) -> Iterator[Numbered]:
        number = 0
        while (read := self.capture.read())[0]:
            yield number, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
            number += 1

    def close(self) -> None:
        self.capture.release()


class Video:
    """Every frame of a file that can be decoded. Afterwards, `damage` says what was lost."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        # Some containers report a cut or a gap only in FFmpeg's log.
        av.logging.set_level(max(av.logging.get_level() or 0, av.logging.ERROR))
        av.logging.set_skip_repeated(False)
        logging.getLogger("libav").addHandler(_QUIET)
        with reading(path, "video"):
            self.container = av.open(str(path.absolute()), options={"protocol_whitelist": "file"})
            if not self.container.streams.video:
                raise NeurodetError("it holds no video")
            self.stream = self.container.streams.video[0]
            pixels = self.stream.codec_context.width * self.stream.codec_context.height
            limits.check("the number of pixels", pixels, limits.IMAGE_PIXELS, least=0)
        # An AVI's average counts its empty frames, and the guess is high where the rate varies.
        rates = filter(None, (self.stream.average_rate, self.stream.guessed_rate))
        self.rate = _plausible(float(min(rates, default=0)))
        self.length = self.stream.frames or None
        self._packets = self._frames = 0
        self._first_fault = ""

    def __iter__(self) -> Iterator[Numbered]:
        undecodable: list[int] = []
        for packet in self._read():
            try:
                frames = self.stream.codec_context.decode(packet)
            except av.FFmpegError:
                self._fault("a frame cannot be decoded")
                undecodable += [] if packet is None or packet.pts is None else [packet.pts]
                continue
            for frame in frames:
                if frame.is_corrupt:
                    self._fault("a frame is garbled")
                skipped = sum(time < (frame.pts or 0) for time in undecodable)
                self._frames += 1
                yield self._frames - 1 + skipped, _pixels(frame)

    @property
    def damage(self) -> str | None:
        if not self._first_fault:
            return None
        lost = max(self.length or 0, self._packets) - self._frames
        loss = f"{count(lost, 'frame')} lost" if lost > 0 else "some may be lost or garbled"
        return (
            f"{self.name} is damaged or cut short: {count(self._frames, 'frame')} read, {loss} "
            f"({self._first_fault})"
        )

    def close(self) -> None:
        self.container.close()

    def _read(self) -> Iterator[Any]:
        """The stream's packets, and then None, which drains the decoder."""
        packets, first, last = self.container.demux(self.stream), 0, 0
        while True:
            with av.logging.Capture() as log:
                try:
                    packet = next(packets, None)
                except av.FFmpegError as error:
                    packet = None
                    self._fault(str(error.strerror))
            for level, origin, message in log:
                if level <= av.logging.ERROR and origin == self.container.format.name:
                    self._fault(message.strip())
            if packet is None:
                break
            if packet.is_corrupt:
                self._fault("a frame is incomplete")
            if packet.size:
                last = packet.dts or 0
                self._packets, first = self._packets + 1, min(first, last)
                yield packet
        if self._packets < self.stream.frames and self._ends_early(last - first):
            self._fault("it has fewer frames than it declares")
        yield None

    def _ends_early(self, ticks: int) -> bool:
        """Whether the last frame starts too soon. Trimmed clips and repeats miscount the frames."""
        avi = self.container.format.name == "avi"  # its duration is adjusted to a cut
        declared = self.stream.frames if avi else self.stream.duration or 0
        return declared - ticks > 1.5 * max(1, ticks / max(1, self._packets - 1))

    def _fault(self, cause: str) -> None:
        self._first_fault = self._first_fault or f"after {count(self._frames, 'frame')}, {cause}"


def _pixels(frame: av.VideoFrame) -> np.ndarray:
    if frame.format.name.startswith("gray16"):
        pixels = np.dstack([to_bytes(frame.to_ndarray())] * 3)
    elif frame.format.is_rgb and frame.format.components[0].bits == 16:
        pixels = to_bytes(frame.to_ndarray(format="rgb48le"))
    else:
        pixels = frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def _plausible(rate: float) -> float:
    """Some cameras report 0 or -1 frames a second."""
    return rate if 0.001 <= rate <= 10_000 else USUAL_RATE
