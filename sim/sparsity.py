"""mAP against modelled energy, over the strength of the spike penalty and over L.

Each point fine-tunes the same float detector for the same number of epochs. It can be resumed.
"""

from collections import defaultdict
from pathlib import Path

import typer
from common import exported, print_table

import neurodet
from neurodet.analysis import plots


def main(
    weights: Path,
    data: Path,
    out: Path = Path("runs/sparsity"),
    epochs: int = 3,
    points: str = "4:0,4:0.5,4:1.5,2:0,8:0",
) -> None:
    """POINTS lists L:strength pairs."""
    rows, curves = [], defaultdict(dict)
    for point in points.split(","):
        levels, strength = point.split(":")
        recipe = {"levels": int(levels), "sparsity": float(strength), "epochs": epochs}
        folder = out / f"L{levels}-{strength}"
        model = exported(neurodet.train(data, folder, init=weights, resume=True, **recipe))
        score, energy = neurodet.evaluate(model, data).map50, neurodet.energy(model, data)
        ratios = energy.ratios()
        rows.append([levels, strength, score, energy.firing_rate()])
        rows[-1] += [f"{ratios[price]:.1f}×" for price in ("fp32", "int8")]
        curves[f"L = {levels}"][ratios["fp32"]] = score
    print_table(["L", "Penalty", "mAP@.5", "Firing rate", "fp32", "int8"], rows)
    plots.lines(curves, "modelled saving (fp32)", "mAP@.5").savefig(out / "sparsity.png")


typer.run(main)
