"""Videos in and out, whole and damaged, and a stand-in for a camera."""

import json
import resource
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest

import neurodet
from neurodet.cli import detecting
from neurodet.data.video import Video
from neurodet.errors import NeurodetError
from neurodet.showcase.scans import scan

PICTURE = scan(0)[0]
CODECS = {".mp4": "libx264", ".mkv": "libx264", ".avi": "mpeg4", ".webm": "libvpx-vp9"}


def clip(path, length=20):
    """Every frame stands alone, so damage to one costs no other."""
    layout = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    quick = {"deadline": "realtime"} if path.suffix == ".webm" else {}
    with av.open(str(path), "w", container_options=layout) as container:
        stream = container.add_stream(CODECS[path.suffix], 10, {"g": "1"} | quick)
        stream.codec_context.width = stream.codec_context.height = 320
        for i in range(length):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(PICTURE, i, 1))))
        container.mux(stream.encode())
    return path


def places(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


def decoded_count(path):
    return int(cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT))


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "h264"), (".webm", "vp9"), (".avi", "h264"), (".mov", "h264")]
)
def test_a_saved_video_is_whole_and_of_a_kind_that_browsers_play(
    suffix, codec, cli, demo_net, tmp_path
):
    saved = tmp_path / f"out{suffix}"
    code, out, errors = cli(
        "run", demo_net, clip(tmp_path / "in.avi", 5), "--save", saved, "--json"
    )
    assert code == 0 and "frames a second" in errors
    assert [bool(frame["detections"]) for frame in json.loads(out)] == [True] * 5
    with av.open(str(saved)) as container:
        context = container.streams.video[0].codec_context
        assert (context.codec.canonical_name, context.pix_fmt) == (codec, "yuv420p")
    first = cv2.VideoCapture(str(saved)).read()[1][..., ::-1]
    assert np.median(np.abs(np.int32(first) - PICTURE)) < 6
    assert len(list(neurodet.watch(demo_net, saved))) == 5
    assert len(list(neurodet.watch(demo_net, tmp_path / "in.avi", saved))) == 5


def test_a_damaged_frame_costs_only_itself(cli, demo_net, tmp_path):
    start = places(path := clip(tmp_path / "in.mp4"))[7]
    content = bytearray(path.read_bytes())
    content[start : start + 64] = bytes(64)
    path.write_bytes(content)
    code, out, errors = cli("run", demo_net, path, "--json", "--save", tmp_path / "out.mp4")
    numbers = [int(frame["image"].rpartition("#")[2]) for frame in json.loads(out)]
    assert numbers == [*range(7), *range(8, 20)] and decoded_count(tmp_path / "out.mp4") == 19
    assert code == 1 and "19 frames read, 1 frame lost" in errors


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("inside", [0, 100])
def test_a_cut_video_gives_its_frames_and_then_an_error(suffix, inside, demo_net, tmp_path):
    path = clip(tmp_path / f"in{suffix}")
    assert len(list(neurodet.watch(demo_net, path))) == 20
    path.write_bytes(path.read_bytes()[: places(path)[12] + inside])
    frames = []
    with pytest.raises(NeurodetError, match="damaged or cut short"):
        frames.extend(neurodet.watch(demo_net, path))
    assert len(frames) in (12, 13)


def test_a_cut_video_does_not_replace_a_whole_ones_copy(cli, demo_net, tmp_path):
    path, saved = clip(tmp_path / "in.mp4"), tmp_path / "out.mp4"
    assert cli("run", demo_net, path, "--save", saved)[0] == 0
    path.write_bytes(path.read_bytes()[: places(path)[5]])
    code, _, errors = cli("run", demo_net, path, "--save", saved)
    assert code == 1 and "left as it was" in errors and decoded_count(saved) == 20


def test_a_copy_that_was_edited_is_no_longer_ours(demo_net, tmp_path):
    source, edited = clip(tmp_path / "in.mp4", 3), tmp_path / "talk.mp4"
    list(neurodet.watch(demo_net, source, tmp_path / "out.mp4"))
    with av.open(str(tmp_path / "out.mp4")) as ours, av.open(str(edited), "w") as theirs:
        theirs.metadata.update(ours.metadata)
        stream = theirs.add_stream_from_template(ours.streams.video[0])
        for packet in filter(lambda packet: packet.size, ours.demux()):
            packet.stream = stream
            theirs.mux(packet)
    with pytest.raises(NeurodetError, match="--force"):
        neurodet.watch(demo_net, source, edited)


def test_twelve_bit_colour_video_is_scaled(tmp_path):
    with av.open(str(path := tmp_path / "in.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10, width=320, height=320, pix_fmt="gbrp16le")
        frame = av.VideoFrame.from_ndarray(np.uint16(PICTURE) * 16, "rgb48le")
        container.mux([*stream.encode(frame), *stream.encode()])
    ((_, pixels),) = Video(path)
    assert np.abs(np.int32(pixels) - PICTURE).max() <= 1


def test_a_phones_video_is_turned_upright(tmp_path):
    content = bytearray(clip(path := tmp_path / "in.mp4", 1).read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = np.array([0, 2**16, 0, -(2**16), 0], ">i4").tobytes()
    path.write_bytes(content)
    ((_, pixels),) = Video(path)
    assert np.abs(np.int32(pixels) - np.rot90(PICTURE, -1)).mean() < 5


@pytest.fixture
def interrupt(monkeypatch):
    def ctrl_c(name, found):
        if name.endswith("#3"):
            raise KeyboardInterrupt

    return lambda: monkeypatch.setattr(detecting, "detections", ctrl_c)


def test_ctrl_c_on_a_file_keeps_the_old_video(cli, demo_net, interrupt, tmp_path):
    line = "run", demo_net, clip(tmp_path / "in.mp4"), "--save", tmp_path / "out.mp4"
    assert cli(*line)[0] == 0
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    interrupt()
    assert cli(*line)[0] == 130
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_disk_that_fills_while_recording_keeps_the_old_video(demo_net, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    source, saved = clip(tmp_path / "in.mp4"), tmp_path / "out.mp4"
    assert len(list(neurodet.watch(demo_net, source, saved))) == 20
    before = saved.read_bytes()
    line = [sys.executable, "-B", "-m", "neurodet", "run", demo_net, source, "--save", saved]
    result = subprocess.run(line, capture_output=True, text=True, preexec_fn=small_disk)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "out.mp4" in result.stderr.splitlines()[-1]
    assert saved.read_bytes() == before and len(list(tmp_path.iterdir())) == 2


class StandIn:
    """A camera with odd sides that reports -1 frames a second."""

    reads = 0

    def isOpened(self):  # noqa: N802
        return True

    def get(self, setting):
        return -1.0

    def read(self):
        self.reads += 1
        return True, PICTURE[1:, 3:, ::-1]

    def release(self): ...


def test_ctrl_c_is_the_normal_end_of_a_cameras_recording(
    cli, demo_net, interrupt, tmp_path, monkeypatch
):
    interrupt()
    with monkeypatch.context() as patch:
        patch.setattr(cv2, "VideoCapture", {0: StandIn()}.get)
        assert cli("run", demo_net, 0, "--save", tmp_path / "out.mp4")[0] == 0
    assert decoded_count(tmp_path / "out.mp4") == 4


def test_a_camera_frame_is_answered_before_the_next_is_read(demo_net, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", {0: (camera := StandIn())}.get)
    (expected,) = neurodet.load(demo_net).detect(PICTURE[1:, 3:])
    for reads, frame in zip([1, 2, 3], neurodet.watch(demo_net, 0), strict=False):
        assert camera.reads == reads and frame.detections == expected != []
