"""Time what surrounds the engine: Lava, training, files to boxes, and the commands. Linux only."""

import json
import subprocess
import sys
import tempfile
import time
from collections import deque
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import typer
from common import print_table
from timing import detectors, keep_freed_memory, pixels, spiking, timed

import neurodet
from neurodet.data.discover import open_dataset
from neurodet.detection.sources import frames_of
from neurodet.graph.fusion import Layer, fuse
from neurodet.nn import checkpoint
from neurodet.showcase.scans import write_scans
from neurodet.training.augment import Augmenter
from neurodet.training.batches import Batches
from neurodet.training.loop import Recipe, Trainer

NETWORKS = (("yolo-lite", 224), ("yolov7-tiny", 320))
STEPS = 8
MODELS = sorted((Path(__file__).parent.parent / "models").glob("*.pt"))


def stock_lava_step(network, frame):
    """Seconds a step for stock Conv and LIF Processes with the same weights.

    A stride stands in for each pool, which spares them work. Their LIF resets to zero, so its
    spikes are not ours.
    """
    import neurodet.lava  # noqa: F401, I001
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.proc.conv.process import Conv
    from lava.proc.io.source import RingBuffer
    from lava.proc.lif.process import LIF

    source = RingBuffer(data=frame.T[..., None].astype(int))
    port = source.s_out
    steps = fuse(network.graph.nodes, may_pool=lambda _: True)
    for layer in (step for step in steps if isinstance(step, Layer)):
        weight = (
            network.weights[layer.synapses.layer][:, :, ::-1, ::-1]
            .transpose(0, 3, 2, 1)
            .astype(int)
        )
        geometry = {"padding": layer.synapses.window.rows.before, "stride": 2 if layer.pool else 1}
        conv = Conv(weight=weight, input_shape=port.shape, num_message_bits=8, **geometry)
        neurons = LIF(shape=conv.output_shape, du=4095, dv=0, vth=1000)
        port.connect(conv.s_in)
        conv.a_out.connect(neurons.a_in)
        port = neurons.s_out
    source.run(RunSteps(1), Loihi2SimCfg(select_tag="fixed_pt"), {"pypy_channel_size": 2})
    seconds = timed(partial(source.run, RunSteps(2))).seconds / 2
    source.stop()
    return seconds


def lava():
    rows = []
    for architecture, size in NETWORKS:
        x = pixels(16, size).repeat(8 if size < 300 else 3, 0)
        with spiking(detectors(architecture, size)[1]) as model:
            native, ours = (
                timed(partial(model.heads, x, backend=name, schedule="rate", steps=STEPS), 2)
                for name in ("native", "lava")
            )
        if not all((a == b).all() for a, b in zip(native.result, ours.result, strict=True)):
            sys.exit("Lava and the native engine disagree")
        step = ours.seconds / len(x) / STEPS
        stock = stock_lava_step(model.network, x[0]) if model.network.graph.is_chain else None
        rows.append([f"{architecture} {size}", f"{step * 1e3:.2f}"])
        rows[-1] += [f"{ours.seconds / native.seconds:.2f}×"]
        rows[-1] += [f"{stock * 1e3:.0f} ({stock / step:.0f}×)" if stock else ""]
    print_table(["Network", "Our Lava, ms a step", "Of native's time", "Stock Lava, ms"], rows)


def training(data):
    def step(detector):
        blueprint = detector.blueprint
        augment = Augmenter(open_dataset(data), blueprint, "scan")

        def objective(forward, _, objects):
            return blueprint.head_format.loss(forward(None), objects, blueprint.size.width)

        trainer = Trainer(detector.train(), augment, objective, Recipe(1, 0.01))
        return timed(partial(trainer.step, *Batches(augment, 16, 0)[0], 0, 1000), 2).seconds

    rows = []
    for architecture, _ in NETWORKS:
        floating, qcfs = map(step, detectors(architecture, 224))
        rows.append([architecture, f"{floating * 1e3:.0f}", f"{qcfs / floating:.2f}×"])
    print_table(["Network at 224", "Float step of 16, ms", "QCFS step"], rows)


def files_to_boxes(path, data, split):
    model = neurodet.load(path)
    files = [sample.image for sample in open_dataset(data, split).samples]
    frames = list(frames_of(files, model.blueprint))
    calls = {
        "decoding": lambda: deque(frames_of(files, model.blueprint), 0),
        "network": lambda: deque(model.stream(frames), 0),
        "run": lambda: deque(neurodet.run(model, files), 0),
        "eval": lambda: neurodet.evaluate(model, data, split),
        "energy": lambda: neurodet.energy(model, data, split),
    }
    # The calls take turns, so that a change in the machine's load falls on all alike.
    rounds = [[timed(call, 0).seconds for call in calls.values()] for _ in range(3)]
    times = dict(zip(calls, np.median(rounds, 0), strict=True))
    base = times.pop("decoding") + times.pop("network")
    return [path.stem, f"{base:.2f}", *(f"{seconds / base:.2f}×" for seconds in times.values())]


def command(*arguments):
    """Seconds and peak MB, from a cold start."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "neurodet", *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return f"{time.perf_counter() - start:.2f}", peak >> 20


def commands(folder, data, split):
    """Each command on a small input and on one about ten times as large."""
    images = [sample.image for sample in open_dataset(data, split).samples]
    checkpoint.save(detectors("yolov7-tiny", 640)[1], weights := folder / "v7.pt")
    checkpoint.save(detectors("yolo-lite", 224)[0], small := folder / "lite.pt")
    net, lite, large = (folder / f"{name}.net" for name in ("v7", "lite", "large"))
    neurodet.export(MODELS[0], lite)
    rate, sets = (
        ["--schedule=rate", "--steps"],
        {n: first(folder, data, split, n) for n in (100, 1000)},
    )
    lines = {
        "`--help`": ["--help"],
        "`export` YOLO-LITE": ["export", MODELS[0], "-o", lite],
        "`export` YOLOv7-tiny": ["export", weights, "-o", net],
        "`export` it at 1,920": ["export", weights, "--size=1920", "-o", large],
        "`inspect` it": ["inspect", net],
        **{f"`run` it, {n:,} images": ["run", net, *images[:n]] for n in (1, 100, 1000)},
        "`run` it at 1,920, 100 images": ["run", large, *images[:100]],
        **{f"`run` it, `rate` at T={t}": ["run", net, images[0], *rate, str(t)] for t in (32, 320)},
    }
    uses = {
        "`eval`": ["eval", lite],
        "`energy`": ["energy", lite],
        "`report`": ["report", lite, "-o", folder / "report.html"],
        "`convert --levels 8`, 1 epoch,": [
            "convert",
            small,
            "--levels=8",
            "--epochs=1",
            "-o",
            folder / "qcfs.pt",
        ],
    }
    for (name, line), (n, subset) in product(uses.items(), sets.items()):
        lines[f"{name} YOLO-LITE, {n:,} images"] = [*line, "--data", subset]
    for n, subset in sets.items():
        line = ["train", "--model=yolo-lite", "--epochs=1", "--out", folder / f"run{n}"]
        lines[f"`train`, 1 epoch, YOLO-LITE, {n:,} images"] = [*line, "--data", subset]
    for n in (1, 10):
        lines[f"`verify` YOLO-LITE, {n} images"] = ["verify", lite, *images[:n]]
    print_table(["Command", "Seconds", "Peak MB"], ([k, *command(*v)] for k, v in lines.items()))


def first(folder, data, split, count):
    """A data set of the first images of a YOLO one. `train` and `convert` hold out a tenth."""
    dataset = open_dataset(data, split)
    listing = folder / f"{count}.txt"
    listing.write_text("\n".join(str(s.image.absolute()) for s in dataset.samples[:count]))
    config = {"train": listing.name, "val": listing.name, "names": dataset.classes}
    (path := folder / f"{count}.yaml").write_text(json.dumps(config))
    return path


def main(data: Path, split: str = "train", parts: str = "lava,training,files,commands") -> None:
    """DATA is PIDray, or other data with its classes and at least 1,000 images in SPLIT."""
    keep_freed_memory()
    if "lava" in parts:
        lava()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "training" in parts:
            training(write_scans(folder, val=16))
        if "files" in parts:
            header = ["Model", "Decoding + network, s", "`run`", "`eval`", "`energy`"]
            nets = (neurodet.export(path, folder / f"{path.stem}.net").path for path in MODELS)
            print_table(header, [files_to_boxes(net, data, split) for net in nets])
        if "commands" in parts:
            commands(folder, data, split)


typer.run(main)
