"""From a float detector to QCFS in one pass over some images, without labels.

Layer by layer, the weights are refitted by ridge regression so that spike counts reproduce the
float layer's pre-activation, which repairs much of the error of the layers before. Each channel
then gets the ceiling and the offset whose counts best follow its float activation.
"""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet import limits
from neurodet.data.dataset import Dataset
from neurodet.detection.sources import frames_of
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import Conv, Node, Pooling
from neurodet.models.detector import Detector
from neurodet.models.layer import Layer
from neurodet.models.qcfs import staircase
from neurodet.models.runner import as_pixels
from neurodet.progress import track
from neurodet.training.start import set_pooling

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
        set_pooling(student, pool)
    random, units = torch.Generator().manual_seed(0), teacher.units()
    progress = track(teacher.graph.nodes, "Calibrating")

    def apply(node: Node, inputs: list[Pair]) -> Pair:
        next(progress)
        floats, counts = (list(side) for side in zip(*inputs, strict=True))
        unit, step = units[node.sources[0]], student.units()[node.sources[0]]
        if isinstance(node, Conv):
            source, layer = teacher[node.name], student[node.name]
            _refit(layer, source, inputs[0], unit, step, random)
            if not node.is_head:
                layer.use_leaky()
                early = student.pools_early(node.name)
                z = _chunked(lambda x: _some(layer(x[0], step, early), counts, random), counts)
                _fit_staircase(layer, source, z, levels)
        return (
            _chunked(lambda x: teacher.compute(node, x, unit), floats),
            _chunked(lambda x: student.compute(student.graph[node.name], x, step).byte(), counts),
        )

    teacher.graph.run((pixels, pixels), apply)
    progress.close()
    return student


def _chunked(function: Callable[[list[Tensor]], Tensor], inputs: list[Tensor]) -> Tensor:
    chunks = zip(*(x.split(8) for x in inputs), strict=True)
    return torch.cat([function([x.float() for x in chunk]) for chunk in chunks])


def _some(z: Tensor, whole: list[Tensor], random: torch.Generator) -> Tensor:
    """This chunk's share of `VALUES` places, as [places, channels]."""
    rows = z.permute(0, 2, 3, 1).flatten(0, 2)
    return rows[torch.randperm(len(rows), generator=random)[: 1 + VALUES * len(z) // len(whole[0])]]


def _refit(
    layer: Layer, source: Layer, inputs: Pair, unit: Tensor, step: Tensor, random: torch.Generator
) -> None:
    node, (weight, bias) = layer.node, source.folded()
    count, _, height, width = inputs[0].shape
    grid = (count, (height - 1) // node.stride + 1, (width - 1) // node.stride + 1)
    picks = torch.randperm(grid[0] * grid[1] * grid[2], generator=random)[:PATCHES]
    n, y, x = torch.unravel_index(picks, grid)

    def patches(values: Tensor, worth: Tensor) -> Tensor:
        windows = F.pad(values, (node.padding,) * 4)
        windows = windows.unfold(2, node.kernel, node.stride).unfold(3, node.kernel, node.stride)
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


def _fit_staircase(layer: Layer, source: Layer, z: Tensor, levels: int) -> None:
    """Search each channel's λ and offset for the counts that explain most of the activation."""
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
    layer.use_qcfs(levels, ceiling)
