"""One pass over some images that tells, for each channel, what it takes and how much it matters."""

import copy
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from neurodet.graph.fusion import Layer
from neurodet.graph.graph import Graph, run
from neurodet.graph.nodes import Counter
from neurodet.nn.detector import Detector, Step
from neurodet.nn.layer import LayerModule
from neurodet.nn.operations import route
from neurodet.progress import track

SAMPLES = 2048
BATCH_PIXELS = 640 * 640


@dataclass(frozen=True)
class Survey:
    """The inputs of a layer's activation, or a head's outputs, with channels last."""

    typical: Tensor
    """At places drawn evenly."""
    telling: Tensor
    """At places drawn by how much the heads depend on them."""
    harm: Tensor
    """For each of those, what a squared error in the output there stands for, per object found."""
    least: Tensor
    most: Tensor
    places: int
    """How many those are the extremes of."""
    load: Tensor
    """The synaptic operations that a spike at every place would cause, per dense MAC."""
    salience: Tensor
    """[images, height, width]: how much the heads depend on each place."""


@dataclass(frozen=True)
class Choice:
    """The neuron that a layer gets, with its parameters for each channel."""

    neuron: Counter
    ceiling: Tensor
    shift: Tensor | float = 0.0
    """What is added to the layer's bias."""
    domain: Tensor | None = None
    thrift: Tensor | None = None


def survey(detector: Detector, pixels: Tensor) -> dict[str, Survey]:
    """The harm is the squared gradient of the heads, with random signs and their own importance."""
    detector = copy.deepcopy(detector).eval().requires_grad_(False)
    blueprint, units, random = (
        detector.blueprint,
        detector.units(),
        torch.Generator().manual_seed(0),
    )
    batches = pixels.split(max(1, BATCH_PIXELS // blueprint.size.pixels))
    seen: dict[str, list[tuple[Tensor, ...]]] = defaultdict(list)

    places: dict[str, int] = defaultdict(int)

    def sample(layer: LayerModule, z: Tensor, gradient: Tensor) -> None:
        rows, squares = _rows(z), _rows(gradient).square().nan_to_num() / layer.step**2
        count, weights = 1 + SAMPLES // len(batches), squares.sum(1).double() + 1e-30
        totals = weights.cumsum(0)
        marks = (torch.arange(count) + torch.rand(count, generator=random)) / count * totals[-1]
        telling = torch.searchsorted(totals, marks).clamp(max=len(rows) - 1)
        harm = squares[telling] * (totals[-1] / count / weights[telling, None])
        typical = torch.randint(len(rows), (count,), generator=random)
        values = rows[typical], rows[telling], rows.amin(0, True), rows.amax(0, True)
        places[layer.name] += len(rows)
        seen[layer.name].append(
            (
                *(v * layer.grain for v in values),
                harm.float(),
                weights.float().view(-1, *z.shape[2:]),
            )
        )

    def apply(step: Step, inputs: list[Tensor]) -> Tensor:
        if not isinstance(step, Layer):
            return route(step, inputs)
        layer = detector[step.synapses.layer]
        z = layer(inputs, units[layer.name], step.pool is not None)
        output = layer.activate(z.clone() if step.neuron and step.neuron.never_falls else z)
        output.register_hook(partial(sample, layer, z.detach()))
        return output

    objects = 1e-6
    with torch.enable_grad():
        for batch in track(batches, "Surveying"):
            x = batch.to(torch.float32, memory_format=torch.channels_last).requires_grad_()
            maps = blueprint.stacked(run(detector.steps, x, apply), partial(torch.cat, dim=1))
            harms, found = blueprint.head_format.importance([each.detach() for each in maps])
            signs = (2 * torch.randint(2, harm.shape, generator=random) - 1 for harm in harms)
            torch.autograd.backward(maps, [h.sqrt() * s for h, s in zip(harms, signs, strict=True)])
            objects += float(found)

    surveys, loads = {}, _loads(detector.graph)
    for name, parts in seen.items():
        typical, telling, least, most, harm, salience = map(torch.cat, zip(*parts, strict=True))
        surveys[name] = Survey(
            typical,
            telling,
            harm / objects,
            least.amin(0),
            most.amax(0),
            places[name],
            loads[name],
            salience,
        )
    return surveys


def _rows(values: Tensor) -> Tensor:
    return values.permute(0, 2, 3, 1).flatten(0, 2)


def _loads(graph: Graph) -> dict[str, Tensor]:
    loads = {name: np.zeros(value.channels) for name, value in graph.values.items()}
    total = sum(graph.macs.values())
    for node in graph.weighted:
        x = graph.input_of(node)
        ends = np.cumsum([channels for _, channels in x.origins])
        reads = np.bincount(x.origin_channels, minlength=ends[-1])
        for (origin, _), share in zip(x.origins, np.split(reads, ends[:-1]), strict=True):
            loads[origin] += share * graph.macs[node.layer] / x.channels / total
    return {name: torch.from_numpy(load).float() for name, load in loads.items()}
