"""What a model is made of, and for an integer network, how it fits Loihi 2."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from neurodet.arguments import public
from neurodet.backends.model import SpikingModel
from neurodet.graph import stored
from neurodet.targets.netx.cores import Footprint, footprint
from neurodet.targets.netx.layers import depths
from neurodet.targets.netx.offload import cuts
from neurodet.targets.netx.target import LOIHI
from neurodet.tasks.load import ModelOrPath, opened

NOTE = "Cores and chips are estimates. Nothing here has run on a Loihi chip."


@public
def inspect(model: ModelOrPath) -> dict[str, Any]:
    """A description made of plain values, as `inspect --json` prints it."""
    detector = opened(model)
    blueprint, graph = detector.blueprint, detector.blueprint.graph
    summary = stored.describe(blueprint)
    layers = {record["name"]: record for record in summary.pop("graph")["nodes"]}
    for name, row in layers.items():
        row |= {"shape": graph.values[name].shape, "macs": graph.macs.get(name, 0)}
    summary |= {
        "levels": detector.levels,
        "plain": graph.is_plain,
        "weights": graph.weights,
        "macs": sum(graph.macs.values()),
        "chain": graph.is_chain,
    }
    if isinstance(detector, SpikingModel):
        summary |= _integer(detector, layers)
    return summary | {"layers": list(layers.values())}


def _integer(model: SpikingModel, layers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    network = model.network
    schedules = (kind.of(network.levels) for kind in network.schedules)
    return {
        "target": model.file.target.name,
        "schedule": network.default_code.name,
        "schedules": {
            timing.name: {"steps": timing.steps, "latency": timing.latency(network.graph)}
            for timing in schedules
        },
        "loihi": None if model.file.lacks_layers else _loihi(model, layers),
        "lacks_layers": model.file.lacks_layers,
    }


def _loihi(model: SpikingModel, layers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    network, form, widths = model.network, model.file.form, LOIHI.widths
    sizes = [footprint(layer) for layer in form.layers]
    by_node: dict[str, Footprint] = defaultdict(Footprint)
    for layer, size in zip(form.layers, sizes, strict=True):
        by_node[layer.node] += size
    for name, row in layers.items():
        ranges = LOIHI.ranges(network, name)
        fits = all(reach <= widths[kind] for kind, reach in ranges.items())
        row |= {"ranges": ranges, "fits_loihi": fits} | asdict(by_node[name])
    totals = [sum(sizes[cut + 1 :], Footprint()) for cut in cuts(form.layers)]
    options = [asdict(total) | {"chips": total.chips} for total in totals]
    return options[0] | {
        "fits": all(row["fits_loihi"] for row in layers.values()),
        "limits": widths,
        "latency": max(depths(form.layers)),
        "step_limit": form.step_limit,
        "with_host_layers": options,
        "note": NOTE,
    }
