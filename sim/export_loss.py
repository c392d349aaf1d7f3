"""How much of the change in mAP@.5 from a checkpoint to its integer network is chance.

Any small change of the weights flips some counts, and those flip more, so each export is one draw.
This draws again: it jitters the weights by less than rounding does, and scores both forms.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer
from common import exported, print_table

import neurodet
from neurodet.importers.loading import load_detector
from neurodet.nn.checkpoint import save

JITTER = 0.002


def draw(checkpoint, data, seed, copy):
    torch.manual_seed(seed)
    detector = load_detector(checkpoint)
    for layer in detector.hidden:
        layer.conv.weight.data *= 1 + JITTER * torch.randn_like(layer.conv.weight)
    save(detector, copy)
    return [neurodet.evaluate(model, data).map50 for model in (copy, exported(copy))]


def main(checkpoint: Path, data: Path, draws: int = 20) -> None:
    with TemporaryDirectory() as folder:
        scores = [draw(checkpoint, data, seed, Path(folder, "copy.pt")) for seed in range(draws)]
    before, after = np.transpose(scores)
    columns = {"Checkpoint": before, "Spiking": after, "Loss": before - after}
    rows = [[name, v.mean(), v.std(ddof=1), v.min(), v.max()] for name, v in columns.items()]
    print_table(["mAP@.5", "Mean", "Deviation", "Least", "Most"], rows)


typer.run(main)
