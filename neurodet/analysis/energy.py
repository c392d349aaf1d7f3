"""Modelled energy of a spiking network against the same network run densely."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodet.analysis.cost_table import read_prices
from neurodet.analysis.prices import PRICES, Prices
from neurodet.arguments import public
from neurodet.backends.activity import follows_from_counts, measure, measure_codes
from neurodet.backends.model import SpikingModel
from neurodet.data.dataset import Dataset
from neurodet.data.discover import open_dataset
from neurodet.detection.options import RunOptions
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import IMAGE, Linear
from neurodet.integer.network import Network
from neurodet.integer.schedules import CODES, Exact, Graded, Rate, Schedule
from neurodet.integer.work import Activity, Work, effective_ops, schedule_work
from neurodet.progress import track
from neurodet.targets.netx.cost import comparator_work
from neurodet.targets.netx.file import obstacle
from neurodet.tasks.load import ModelOrPath, spiking

NOTE = "Energy is modelled from counted operations and published costs. No hardware was measured."
RATE_SHARE = 5
"""`rate` takes T times as long, so by default it is counted on one image in T times this many."""


@dataclass(frozen=True)
class Form:
    """One way to run the network: each layer's work on an average image."""

    description: str
    images: int
    layers: dict[str, Work]

    @property
    def total(self) -> Work:
        return sum(self.layers.values(), Work())


@dataclass(frozen=True)
class Energy:
    """Figures are per image, and for the network's default schedule unless they name a form."""

    network: Network
    activity: Activity
    forms: dict[str, Form]
    prices: dict[str, Prices]
    unreadable: tuple[str, ...] = ()

    @property
    def schedule(self) -> str:
        return self.network.default_code.name

    @property
    def macs(self) -> dict[str, int]:
        return self.network.graph.macs

    def ann(self, price: str, layer: str | None = None) -> float:
        """The dense network's picojoules."""
        names = [layer] if layer else list(self.macs)
        activations = sum(self.forms[Graded.name].layers[name].updates for name in names)
        return self.prices[price].ann(sum(self.macs[name] for name in names), activations)

    def ratios(self, form: str | None = None) -> dict[str, float]:
        """The dense network's energy over the spiking one's. Below 1, spikes lose."""
        work = self.forms[form or self.schedule].total
        return {
            name: self.ann(name) / max(p.spiking(work), 1e-9) for name, p in self.prices.items()
        }

    def firing_rate(self, form: str | None = None) -> float:
        """Spikes per neuron and step, over all layers that spike."""
        layers = [
            work
            for name, work in self.forms[form or self.schedule].layers.items()
            if name not in self.network.readouts
        ]
        return sum(work.spikes for work in layers) / sum(work.updates for work in layers)

    def break_even(self) -> dict[str, float]:
        """The firing rate at which both cost the same, if all layers' rates change alike.

        It is 0 where even a silent spiking network costs more.
        """
        work, rates = self.forms[self.schedule].total, {}
        for name, prices in self.prices.items():
            fixed = prices.spiking(replace(work, binary_ops=0, graded_ops=0, pool_ops=0, spikes=0))
            room = max(0.0, self.ann(name) - fixed) / max(prices.spiking(work) - fixed, 1e-9)
            rates[name] = min(1.0, self.firing_rate() * room)
        return rates

    def layers(self) -> list[dict[str, Any]]:
        rows = []
        for node in self.network.graph.weighted:
            name, work = node.layer, self.forms[self.schedule].layers[node.layer]
            rate = None if name in self.network.readouts else work.spikes / work.updates
            effective = 0.0
            if isinstance(node, Linear) and node.source != IMAGE:
                effective = effective_ops(self.network, self.activity.spikes, node)
            rows.append(
                {
                    "name": name,
                    "ann_macs": self.macs[name],
                    "synaptic_ops": work.binary_ops,
                    "effective_ops": effective,
                    "spiking": not work.host_macs,
                    "neuron_updates": work.updates,
                    "firing_rate": rate,
                    "sparsity": None if rate is None else 1 - rate,
                    "ann_pj": {price: self.ann(price, name) for price in self.prices},
                    "spiking_pj": {price: p.spiking(work) for price, p in self.prices.items()},
                }
            )
        return rows

    def to_json(self) -> dict[str, Any]:
        work = self.forms[self.schedule].total
        forms = {
            name: {"description": form.description, "images": form.images, **asdict(form.total)}
            | {"sparsity": 1 - self.firing_rate(name), "ratios": self.ratios(name)}
            | {"microjoules": {n: p.spiking(form.total) / 1e6 for n, p in self.prices.items()}}
            | {"synaptic_ops": form.total.binary_ops + form.total.graded_ops}
            | {"layers": {layer: asdict(part) for layer, part in form.layers.items()}}
            for name, form in self.forms.items()
        }
        return {
            "schedule": self.schedule,
            "ann_macs": sum(self.macs.values()),
            "host_macs": work.host_macs,
            "first_layer_macs": work.pixel_macs,
            "synaptic_ops": work.binary_ops,
            "neuron_updates": work.updates,
            "sparsity": 1 - self.firing_rate(),
            "firing_rate": self.firing_rate(),
            "ratios": self.ratios(),
            "break_even": self.break_even(),
            "layers": self.layers(),
            "forms": forms,
            "images": self.activity.frames,
            "note": NOTE,
        }


@public
def energy(
    model: ModelOrPath,
    data: str | Path,
    split: str = "val",
    steps: int | None = None,
    costs: str | Path | None = None,
) -> Energy:
    """Count the real spikes on a data set, and price them. Labels are not needed.

    `steps` counts `rate` at that T on every image. `costs` adds the prices in a table.
    """
    prices = PRICES | ({"custom": read_prices(Path(costs))} if costs else {})
    return energy_on(spiking(model), open_dataset(data, split, labelled=False), steps, prices)


def energy_on(
    detector: SpikingModel,
    images: Dataset,
    steps: int | None = None,
    prices: dict[str, Prices] = PRICES,
) -> Energy:
    network, graph = detector.network, detector.network.graph
    schedules: list[Schedule] = [kind.of(network.levels) for kind in CODES]
    codes = [kind.of(network.levels) for kind in CODES]
    codes = [code for code in codes if follows_from_counts(code, graph)]
    if steps or Rate in network.schedules:
        schedules.append(RunOptions(None, Rate, steps).schedule_for(network))
    unreadable: dict[Path, str] = {}
    counted = measure_codes(detector, _frames(detector, images, unreadable), codes)
    seen: dict[Schedule, Activity] = dict(zip(codes, counted, strict=True))
    readable = replace(
        images, samples=tuple(s for s in images.samples if s.image not in unreadable)
    )
    for schedule in (each for each in schedules if each not in seen):
        sample = readable.subset(math.ceil(len(readable) / RATE_SHARE / schedule.steps))
        seen[schedule] = measure(
            detector, _frames(detector, readable if steps else sample, {}), schedule
        )
    forms = {
        each.name: Form(
            each.describe(graph), seen[each].frames, schedule_work(network, seen[each], each)
        )
        for each in schedules
    }
    if not obstacle(network):
        exact, graded = (seen[kind.of(network.levels)] for kind in (Exact, Graded))
        stock = comparator_work(network, exact, graded)
        forms["comparator"] = Form(
            "comparator, the stock layers that a chip runs", exact.frames, stock
        )
    return Energy(network, seen[network.default_code], forms, prices, tuple(unreadable.values()))


def _frames(
    model: SpikingModel, images: Dataset, unreadable: dict[Path, str]
) -> Iterator[np.ndarray]:
    files = images.images
    for file, fitted in zip(track(files, "Counting spikes"), model.fitted(files), strict=True):
        if isinstance(fitted, NeurodetError):
            unreadable[file] = str(fitted)
        else:
            yield fitted[0]
    if unreadable.keys() == set(files):
        raise NeurodetError(next(iter(unreadable.values())))
