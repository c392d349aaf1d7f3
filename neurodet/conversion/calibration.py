"""From a float detector to QCFS in one pass over some images, without labels.

Layer by layer, the weights are refitted by ridge regression so that spike counts reproduce the
float layer's pre-activation, which repairs much of the error of the layers before. Each channel
then gets the ceiling and the offset whose counts best follow its float activation.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet import limits
from neurodet.data.dataset import Dataset
from neurodet.detection.sources import frames_of
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.fusion import Layer
from neurodet.graph.graph import run
from neurodet.graph.nodes import Activation, Neuron, Pooling, Route, Spike
from neurodet.nn.detector import Detector, Step
from neurodet.nn.layer import LayerModule
from neurodet.nn.model import as_pixels
from neurodet.nn.operations import route
from neurodet.nn.qcfs import staircase
from neurodet.progress import track

PIXELS = 384 * 224 * 224
"""How much to calibrate on: 384 images at 224, or 47 at 640."""
PATCHES = 30_000
VALUES = 8192
RIDGE = 0.02

Pair = tuple[Tensor, Tensor]
"""A node's output in the float detector and in the QCFS one."""


def sample_pixels(dataset: Dataset, blueprint: Blueprint) -> Tensor:
    images = dataset.subset(max(2, PIXELS // blueprint.size**2)).images
    return as_pixels(frames_of(images, blueprint))


@torch.no_grad()
def calibrate(
    teacher: Detector, pixels: Tensor, levels: int, pool: Pooling | None = None
) -> Detector:
    """A QCFS copy of `teacher`, with another kind of pooling if `pool` is given."""
    limits.check("the number of levels", levels, limits.LEVELS)
    student = copy.deepcopy(teacher.eval())
    if pool:
        student.use_pooling(pool)
    random, units = torch.Generator().manual_seed(0), teacher.units()
    progress = track(teacher.steps, "Calibrating")

    def routed(name: str, counts: list[Tensor]) -> Tensor:
        """The student's node of this name, which may be another kind of pool."""
        node = student.graph[name]
        assert isinstance(node, Route)
        return route(node, counts).byte()

    def calibrated(step: Layer[Neuron], floats: Tensor, counts: Tensor) -> Pair:
        name = step.conv.layer
        source, layer, unit = teacher[name], student[name], student.units()[name]
        _refit(layer, source, (floats, counts), units[name], unit, random)
        if neuron := step.neuron:
            student.change([Activation(neuron.name, neuron.sources)])  # so that its step is 1
            pools = layer.fused.pool is not None
            z = _chunked(lambda x: _some(layer(x[0], unit, pools), len(counts), random), [counts])
            ceiling = _fit_staircase(layer, source, z, levels)
            student.change([Spike(neuron.name, neuron.sources, levels)])
            layer.set_ceiling(ceiling)

        def fire(x: list[Tensor]) -> Tensor:
            ours = layer.fused if step.pool else replace(layer.fused, pool=None)
            fired = student.compute(ours, x[0], unit)
            return fired.byte() if ours.name == step.name else routed(step.name, [fired])

        return _chunked(lambda x: teacher.compute(step, x[0], units[name]), [floats]), _chunked(
            fire, [counts]
        )

    def apply(step: Step, inputs: list[Pair]) -> Pair:
        next(progress)
        if isinstance(step, Layer):
            return calibrated(step, *inputs[0])
        floats, counts = (list(side) for side in zip(*inputs, strict=True))
        return _chunked(lambda x: route(step, x), floats), _chunked(
            lambda x: routed(step.name, x), counts
        )

    run(teacher.steps, (pixels, pixels), apply)
    progress.close()
    return student


def _chunked(function: Callable[[list[Tensor]], Tensor], inputs: list[Tensor]) -> Tensor:
    chunks = zip(*(x.split(8) for x in inputs), strict=True)
    return torch.cat([function([x.float() for x in chunk]) for chunk in chunks])


def _some(z: Tensor, images: int, random: torch.Generator) -> Tensor:
    """This chunk's share of `VALUES` places, as [places, channels]."""
    rows = z.permute(0, 2, 3, 1).flatten(0, 2)
    return rows[torch.randperm(len(rows), generator=random)[: 1 + VALUES * len(z) // images]]


def _refit(
    layer: LayerModule,
    source: LayerModule,
    inputs: Pair,
    unit: Tensor,
    step: Tensor,
    random: torch.Generator,
) -> None:
    window, (weight, bias) = layer.fused.conv.window, source.folded()
    count, _, height, width = inputs[0].shape
    grid = (count, window.rows.outputs(height), window.columns.outputs(width))
    picks = torch.randperm(math.prod(grid), generator=random)[:PATCHES]
    n, y, x = torch.unravel_index(picks, grid)

    def patches(values: Tensor, worth: Tensor) -> Tensor:
        windows = F.pad(values, window.padding)
        for dimension, axis in enumerate(window.axes, 2):
            windows = windows.unfold(dimension, axis.span, axis.stride)[..., :: axis.dilation]
        return (windows[n, :, y, x] * worth.view(-1, 1, 1)).flatten(1)

    rows, seen = weight.flatten(1), patches(inputs[1], step)
    error = (patches(inputs[0], unit) - seen) @ rows.T
    mean = seen.mean(0)
    seen -= mean
    gram = (seen.T @ seen).double()
    # The ridge pulls towards the float weights, and harder when there are few patches.
    pull = RIDGE * (1 + 10 * len(gram) / len(seen)) * gram.diagonal()
    gram.diagonal().add_(pull + 1e-4 * pull.mean() + 1e-12)
    change = torch.linalg.solve(gram, (seen.T @ error).double()).float()
    layer.assign((rows + change.T).view(weight.shape), bias + error.mean(0) - mean @ change)


def _fit_staircase(layer: LayerModule, source: LayerModule, z: Tensor, levels: int) -> Tensor:
    """Search each channel's λ and offset for the counts that explain most of the activation.

    The offset goes into the layer's bias, and λ is returned.
    """
    wanted = source.activate(z / source.step)
    wanted -= wanted.mean(0)
    top = torch.maximum(z.amax(0), 0.25 * z.std(0).nan_to_num()).clamp_min(1e-3)

    def explained(ceiling: Tensor, offset: Tensor) -> Tensor:
        counts = staircase(torch.addcmul(offset, z, levels / ceiling), levels)
        spread = counts.square().sum(0) - counts.sum(0) ** 2 / len(z)
        return (counts * wanted).sum(0) ** 2 / (spread + 1e-6)

    ceiling, offset = top, torch.zeros_like(top)
    for coarse in (1.0, 0.3):
        ceilings = ceiling * torch.linspace(-1.6 * coarse**2, 0.3, 12).exp()[:, None]
        best = torch.stack([explained(c, offset) for c in ceilings]).argmax(0, keepdim=True)
        ceiling = ceilings.gather(0, best)[0]
        offsets = offset + coarse * torch.tensor([0, -0.3, 0.3, 0.6, 1.0, 1.5])[:, None]
        best = torch.stack([explained(ceiling, o) for o in offsets]).argmax(0, keepdim=True)
        offset = offsets.gather(0, best)[0]
    weight, bias = layer.folded()
    layer.assign(weight, bias + offset * ceiling / levels)
    return ceiling
