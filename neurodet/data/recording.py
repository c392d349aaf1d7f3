"""Writing a video that a browser plays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from neurodet.files import Kind, Output

SIGN = b"boxes drawn by neurodet"
"""It goes where an editor drops it, because an edited video is no longer ours to replace: into the
name of the encoding tool, or where a container has none, into a block that players skip."""
SKIPPED_BLOCKS = {
    ".mov": (8 + len(SIGN)).to_bytes(4, "big") + b"free" + SIGN,
    ".avi": b"JUNK" + len(SIGN).to_bytes(4, "little") + SIGN,
}
VIDEO = Kind("a video that `run` saved", (SIGN,), (".mp4", ".webm", ".mov", ".m4v", ".mkv", ".avi"))
H264 = "libx264", {"preset": "ultrafast", "crf": "22", "x264-params": "cabac=1:deblock=1"}
"""The fastest preset, with the two cheap tools that make its files a third smaller."""
VP9 = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}
BT601 = 6
"""FFmpeg's code for the colours that OpenCV converts RGB to. Untagged, a player has to guess."""


@contextmanager
def recording(output: Output, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends an RGB frame. The file appears if the block succeeds."""
    with output.draft() as draft:
        with _encoding(draft, rate) as write:
            yield write
        with draft.open("ab") as file:
            file.write(SKIPPED_BLOCKS.get(draft.suffix.lower(), b""))


@contextmanager
def _encoding(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    suffix = path.suffix.lower()
    codec, settings = VP9 if suffix == ".webm" else H264
    layout = {"movflags": "+faststart"} if suffix in (".mp4", ".mov", ".m4v") else {}
    with av.open(str(path), "w", container_options=layout) as container:
        container.metadata["encoding_tool"] = SIGN.decode()
        stream: Any = container.add_stream(codec, Fraction(rate).limit_denominator(1001), settings)
        encoder = stream.codec_context

        def write(pixels: np.ndarray) -> None:
            height, width, _ = pixels.shape
            if height % 2 or width % 2:  # browsers need colour at half resolution, so even sides
                pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            if not encoder.is_open:
                encoder.height, encoder.width = pixels.shape[:2]
                encoder.pix_fmt, encoder.colorspace = "yuv420p", BT601
            planes: Any = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))

        yield write
        container.mux(stream.encode())
