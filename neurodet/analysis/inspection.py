"""What a model is made of, and for an integer network, how it fits Loihi 2."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from neurodet.arguments import public
from neurodet.backends.model import SpikingModel
from neurodet.graph.nodes import Conv
from neurodet.graph.schedule import SCHEDULES
from neurodet.graph.targets import TARGETS
from neurodet.netx.chip import Footprint, footprint
from neurodet.netx.layers import depths
from neurodet.netx.offload import cuts
from neurodet.tasks.loading import ModelOrPath, opened

NOTE = "Cores and chips are estimates. Nothing here has run on a Loihi chip."


@public
def inspect(model: ModelOrPath) -> dict[str, Any]:
    """A description made of plain values, as `inspect --json` prints it."""
    detector = opened(model)
    blueprint, graph = detector.blueprint, detector.blueprint.graph
    size = blueprint.size, blueprint.size
    shapes, macs = graph.shapes(*size), graph.macs(*size)
    layers = {
        node.name: asdict(node) | {"shape": shapes[node.name], "macs": macs.get(node.name, 0)}
        for node in graph.nodes
    }
    summary = {
        "classes": blueprint.classes,
        "size": blueprint.size,
        "resize": blueprint.resize,
        "decoding": blueprint.decoding,
        "anchors": blueprint.anchors,
        "levels": detector.levels,
        "weights": graph.weights,
        "macs": sum(macs.values()),
        "chain": graph.is_chain,
    }
    if isinstance(detector, SpikingModel):
        summary |= _integer(detector, layers)
    return summary | {"layers": list(layers.values())}


def _integer(model: SpikingModel, layers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    network, form, widths = model.network, model.file.form, asdict(TARGETS["loihi"])
    sizes = [footprint(layer) for layer in form.layers]
    by_node: dict[str, Footprint] = defaultdict(Footprint)
    for layer, size in zip(form.layers, sizes, strict=True):
        by_node[layer.node] += size
    for name, row in layers.items():
        ranges = network.ranges(node) if isinstance(node := network.graph[name], Conv) else {}
        fits = all(reach <= widths[kind] for kind, reach in ranges.items())
        row |= {"ranges": ranges, "fits_loihi": fits} | asdict(by_node[name])
    totals = [sum(sizes[cut + 1 :], Footprint()) for cut in cuts(form.layers)]
    options = [asdict(total) | {"chips": total.chips} for total in totals]
    schedules = {name: model.schedule(name) for name in SCHEDULES}
    return {
        "target": network.target,
        "schedules": {
            name: {"steps": timing.steps, "latency": timing.latency(network.graph)}
            for name, timing in schedules.items()
        },
        "loihi": options[0]
        | {
            "fits": all(row["fits_loihi"] for row in layers.values()),
            "limits": widths,
            "latency": max(depths(form.layers)),
            "step_limit": form.step_limit,
            "with_host_layers": options,
            "note": NOTE,
        },
    }
