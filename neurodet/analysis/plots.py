"""Figures of spikes, scores and energy. Each function returns a Matplotlib `Figure`."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from neurodet.analysis.energy import Energy
from neurodet.detection.metrics import CONFIDENCES, RECALLS, Scores

BLUE, ORANGE = "#2563a8", "#e08a1e"
MOST_CURVES = 20


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), dpi=110, layout="constrained")

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def raster(spikes: Mapping[str, np.ndarray], layers: int = 4, neurons: int = 80) -> Picture:
    """When some neurons of some layers fire, from `model.spikes(image)`."""
    names, rng = _spread(list(spikes), layers), np.random.default_rng(0)
    figure = Picture(2.2 * len(names), 3)
    for axes, name in zip(
        figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True
    ):
        trains = spikes[name].reshape(len(spikes[name]), -1)
        steps, rows = np.nonzero(trains[:, rng.permutation(trains.shape[1])[:neurons]])
        axes.hlines(rows, steps - 0.35, steps + 0.35, BLUE, linewidth=1.2)
        axes.set(title=name, xlabel="step", xlim=(-0.5, len(trains) - 0.5))
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.axes[0].set_ylabel("neuron (a random few)")
    return figure


def activity_maps(spikes: Mapping[str, np.ndarray], layers: int = 4) -> Picture:
    """Each place's firing rate, over all channels."""
    names = _spread(list(spikes), layers)
    figure = Picture(2.2 * len(names), 2.7)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        shown = axes.imshow(np.abs(spikes[name]).mean((0, 1)), cmap="magma", vmin=0)
        axes.set(title=name, xticks=[], yticks=[])
        figure.colorbar(shown, orientation="horizontal", pad=0.03)
    return figure


def channel_rates(spikes: Mapping[str, np.ndarray], layers: int = 6) -> Picture:
    """Each channel's firing rate, busiest first."""
    axes = Picture(6, 3.4).subplots()
    for name in _spread(list(spikes), layers):
        rates = np.sort(np.abs(spikes[name]).mean((0, 2, 3)))[::-1]
        axes.plot(np.linspace(0, 1, len(rates)), rates, label=name)
    axes.set(xlabel="share of channels", ylabel="firing rate", ylim=(0, None))
    axes.legend(fontsize=8)
    return axes.figure  # type: ignore[return-value]


def layer_rates(energy: Energy) -> Picture:
    rows = [row for row in energy.layers() if row["firing_rate"] is not None]
    axes = Picture(8.8, 3).subplots()
    axes.bar([row["name"] for row in rows], [row["firing_rate"] for row in rows], color=BLUE)
    axes.set(ylabel="firing rate")
    axes.tick_params("x", rotation=90, labelsize=7)
    return axes.figure  # type: ignore[return-value]


def layer_energy(energy: Energy, price: str = "fp32") -> Picture:
    rows, axes = energy.layers(), Picture(8.8, 3.2).subplots()
    places = np.arange(len(rows))
    for shift, key, label, colour in (
        (-0.2, "ann_pj", "dense", ORANGE),
        (0.2, "spiking_pj", "spiking", BLUE),
    ):
        axes.bar(
            places + shift, [row[key][price] / 1e6 for row in rows], 0.4, color=colour, label=label
        )
    axes.set_xticks(places, [row["name"] for row in rows], rotation=90, fontsize=7)
    axes.set(ylabel=f"µJ an image, modelled ({price})")
    axes.legend()
    return axes.figure  # type: ignore[return-value]


def pr_curves(scores: Scores) -> Picture:
    """Precision against recall at IoU 0.5, for each class and their mean."""
    axes = Picture(6.4, 4).subplots()
    named = len(scores.pr_curves) <= MOST_CURVES
    lines = [
        axes.plot(RECALLS, curve, lw=1, color=None if named else "0.8")[0]
        for curve in scores.pr_curves.values()
    ]
    mean = axes.plot(RECALLS, np.mean(list(scores.pr_curves.values()), 0), "k", lw=2.5)
    labels = [*map(_plain, scores.pr_curves)] * named + ["mean"]
    axes.legend(lines * named + mean, labels, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    return axes.figure  # type: ignore[return-value]


def compare_scores(scores: Mapping[str, Scores]) -> Picture:
    """The mean PR and F1 curves of several models."""
    figure = Picture(8.8, 3.4)
    left, right = figure.subplots(1, 2)
    for name, each in scores.items():
        left.plot(RECALLS, np.mean(list(each.pr_curves.values()), 0), label=_plain(name))
        right.plot(CONFIDENCES, each.f1_curve)
    left.set(xlabel="recall", ylabel="precision")
    right.set(xlabel="confidence", ylabel="F1")
    left.legend(fontsize=8)
    return figure


def lines(
    curves: Mapping[str, Mapping[float, float]], x: str, y: str, log: bool = False
) -> Picture:
    """Named curves, each a mapping from x to y."""
    axes = Picture(6, 3.6).subplots()
    for name, points in curves.items():
        axes.plot(*zip(*sorted(points.items()), strict=True), "o-", ms=4, label=_plain(name))
    if log:
        axes.set_xscale("log", base=2)
    axes.set(xlabel=x, ylabel=y)
    axes.legend(fontsize=8)
    return axes.figure  # type: ignore[return-value]


def _spread(names: Sequence[str], count: int) -> list[str]:
    picks = np.linspace(0, len(names) - 1, min(count, len(names)))
    return [names[math.floor(pick + 0.5)] for pick in picks]


def _plain(text: str) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return "".join(filter(str.isprintable, text[:40])).replace("$", r"\$")
