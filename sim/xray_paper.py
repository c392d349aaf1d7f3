"""The experiments of Ambati and Borthakur's X-ray paper, on any labelled data. It can be resumed.

First float against QCFS on an equal budget. Then, on the paper's QCFS recipe, what happens when
only the first activation spikes, only the last, or all of them.
"""

import csv
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import typer
from common import exported, print_table

import neurodet
from neurodet.analysis import plots
from neurodet.importers.loading import load_detector
from neurodet.nn.model import TorchModel

STEPS = (1, 2, 4, 8, 16, 32)


class PartlySpiking(TorchModel):
    """A QCFS detector in which some layers are integrate-and-fire neurons, run for T steps.

    The QCFS layers behind them either see each step's spikes on their own, as they do when one
    module is swapped in a PyTorch model, and the heads are averaged; or they wait for the mean.
    `worth` maps λ to a spike's value. That should be λ, but spiking libraries' neurons send 1.
    """

    def __init__(self, checkpoint, layers, steps, wait=True, worth=lambda ceiling: ceiling):
        super().__init__(load_detector(checkpoint))
        self.layers = [self.detector[name] for name in layers]
        self.worth = worth
        self.windows = [(0, steps)] if wait else [(t, t + 1) for t in range(steps)]

    def stream(self, frames, options):
        for batch in batched(frames, 8):
            runs = [self.heads_between(batch, *window) for window in self.windows]
            for frame in zip(*runs, strict=True):
                yield [np.mean(head, 0) for head in zip(*frame, strict=True)]

    def heads_between(self, frames, start, stop):
        def activate(layer, z):
            # Under a constant input, this many spikes have been fired after t steps.
            before, after = (
                torch.floor(0.5 + t * z / self.levels).clip(0, t) for t in (start, stop)
            )
            height = (self.worth(layer.step * self.levels) / layer.step).view(-1, 1, 1)
            return (after - before) * height / (stop - start)

        for layer in self.layers:
            layer.activate = partial(activate, layer)
        return list(super().stream(frames))


def total_loss(*folders):
    texts = ((folder / "history.csv").read_text() for folder in folders)
    rows = [row for text in texts for row in csv.DictReader(text.splitlines())]
    parts = ("box", "objectness", "class", "labels")  # under a teacher, `labels` is their sum
    return {n: sum(float(row.get(part, 0)) for part in parts) for n, row in enumerate(rows, 1)}


def main(
    data: Path,
    out: Path = Path("runs/xray-paper"),
    epochs: int = 50,
    size: int = 224,
    width: float = 1.0,
    batch: int = 16,
    init: Path | None = None,
    split: str = "val",
) -> None:
    """INIT is COCO-trained YOLOv7-tiny, as in the paper. Without it, training starts from noise."""
    start = {"init": init} if init else {"model": "yolov7-tiny", "width": width}
    early = 2 * epochs // 3

    def train(name, **recipe):
        return neurodet.train(data, out / name, size=size, batch=batch, resume=True, **recipe)

    floating = train("float", **start, activation="leaky", epochs=epochs)
    paper = train("paper", **start, pool="avg", epochs=epochs)
    warm = train("ours-float", **start, activation="leaky", epochs=early)
    ours = train("ours", init=warm, teacher=warm, epochs=epochs - early)
    spiking = exported(paper)
    models = {
        "Float": floating,
        "QCFS, the paper's recipe: checkpoint": paper,
        "QCFS, the paper's recipe: spiking": spiking,
        "QCFS, our recipe: checkpoint": ours,
        "QCFS, our recipe: spiking": exported(ours),
    }
    scores = {name: neurodet.evaluate(model, data, split) for name, model in models.items()}
    rows = [[name, s.map50, s.map50_95, s.f1] for name, s in scores.items()]
    print_table(["Model", "mAP@.5", "mAP@.5:.95", "F1"], rows)
    shown = {name: score for name, score in scores.items() if "checkpoint" not in name}
    plots.compare_scores(shown).savefig(out / "curves.png")
    runs = {"Float": [floating], "The paper's recipe": [paper], "Our recipe": [warm, ours]}
    losses = {name: total_loss(*(path.parent for path in paths)) for name, paths in runs.items()}
    plots.lines(losses, "epoch", "training loss").savefig(out / "losses.png")

    def score(model, **how):
        return neurodet.evaluate(model, data, split, **how).map50

    graph = spiking.blueprint.graph
    first, last = [graph.weighted[0].layer], [head.source for head in graph.heads]
    variants = {
        "First only, passed on step by step": (first, {"wait": False}),
        "First only, summed first": (first, {}),
        "First only, summed, a spike worth 1": (first, {"worth": torch.ones_like}),
        "First only, summed, a spike worth λ/8": (first, {"worth": lambda ceiling: ceiling / 8}),
        # The heads are linear, so for the layers before them, waiting changes nothing.
        "Last only": (last, {}),
        "Last only, a spike worth 1": (last, {"worth": torch.ones_like}),
    }
    curves = {
        name: {t: score(PartlySpiking(paper, layers, t, **how)) for t in STEPS}
        for name, (layers, how) in variants.items()
    }
    curves["All, rate"] = {t: score(spiking, schedule="rate", steps=t) for t in STEPS}
    curves["All, exact"] = {spiking.levels: score(spiking)}
    rows = [[name, *(curve.get(t, "") for t in STEPS)] for name, curve in curves.items()]
    print_table(["Spiking activations", *(f"T={t}" for t in STEPS)], rows)
    plots.lines(curves, "steps", "mAP@.5", log=True).savefig(out / "conversion.png")


typer.run(main)
