"""From a float detector to one that counts, on some images and without labels.

A survey gives each channel its neuron. Then, layer by layer, ridge regression refits the weights so
that counts reproduce the float layer's current, which repairs much of the earlier layers' error.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from neurodet import limits
from neurodet.conversion.plain import qcfs_neurons
from neurodet.conversion.refit import patches, refit, some_places
from neurodet.conversion.staircases import sparsest_staircases
from neurodet.conversion.survey import Choice, Survey, survey
from neurodet.data.dataset import Dataset
from neurodet.detection.sources import frames_of
from neurodet.errors import NeurodetError
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.builder import current_of
from neurodet.graph.formula import LINEAR
from neurodet.graph.fusion import Layer
from neurodet.graph.graph import Graph, run
from neurodet.graph.nodes import (
    Activation,
    AvgPool,
    Conv,
    Linear,
    Neuron,
    Node,
    Pooling,
    Route,
)
from neurodet.nn.detector import Detector, Step
from neurodet.nn.model import as_pixels
from neurodet.nn.operations import route
from neurodet.progress import note, track

PIXELS = 384 * 224 * 224
"""How much to calibrate on: 384 images at 224, or 47 at 640."""
MOST_IMAGES = 512
CHUNK_PIXELS = 8 * 224 * 224
PLAIN_RIDGE, RIDGE = 0.02, 1.5
"""Staircases leave little to repair, so their weights are held closer to the float ones."""

Pair = tuple[Tensor, Tensor]
"""A node's output in the float detector and in the new one."""


@dataclass(frozen=True)
class Goal:
    """A plain network with these levels, or else the sparsest that keeps this share of the mAP."""

    keep: float = 0.99
    levels: int | None = None
    pool: Pooling | None = None

    @classmethod
    def of(cls, keep: float | None, levels: int | None, pool: Pooling | None = None) -> Goal:
        if levels is not None:
            limits.check("the number of levels", levels, limits.LEVELS)
        if keep is not None and levels:
            raise NeurodetError("--keep chooses the levels itself: give it, or --levels")
        if pool and not levels:
            raise NeurodetError(
                "only a plain network can change its pools: add --levels, such as 8"
            )
        if keep is not None and not 0 < keep <= 1:
            raise NeurodetError(
                f"--keep is a share above 0 and at most 1, such as 0.99, not {keep}"
            )
        return cls(keep or cls.keep, levels, pool)


def sample_pixels(dataset: Dataset, blueprint: Blueprint) -> Tensor:
    count = min(MOST_IMAGES, max(2, PIXELS // blueprint.size.pixels))
    return as_pixels(frames_of(dataset.subset(count).images, blueprint))


@torch.no_grad()
def calibrate(teacher: Detector, pixels: Tensor, goal: Goal) -> Detector:
    """A copy of `teacher` that counts. The teacher's function does not change."""
    if goal.levels:
        return _plain(teacher, pixels, goal.levels, goal.pool)
    return _sparsest(teacher, pixels, goal.keep)


def _plain(teacher: Detector, pixels: Tensor, levels: int, pool: Pooling | None) -> Detector:
    student = copy.deepcopy(teacher.eval())
    if pool:
        student.use_pooling(pool)
    surveys = survey(teacher, pixels)
    choices = qcfs_neurons(teacher, surveys, levels)
    return _refitted(teacher, student, choices, surveys, pixels)


def _sparsest(teacher: Detector, pixels: Tensor, keep: float) -> Detector:
    """Activations become staircases, and QCFS neurons stay as they are."""
    if not teacher.graph.all(Activation):
        note("The detector spikes already, so it keeps its neurons; --levels would change them")
        return copy.deepcopy(teacher)
    _use_averaging_layers(teacher)
    surveys = survey(teacher, pixels)
    choices = sparsest_staircases(teacher.graph, surveys, keep)
    return _refitted(teacher, copy.deepcopy(teacher.eval()), choices, surveys, pixels)


def _use_averaging_layers(detector: Detector) -> None:
    """Make each average pool a convolution with linear neurons. The function does not change."""
    graph, nodes = detector.graph, list[Node]()
    for node in graph.nodes:
        if isinstance(node, AvgPool):
            channels = graph.values[node.name].channels
            nodes.append(Conv(current_of(node.name), node.sources, channels, node.window, channels))
            node = Activation(node.name, (current_of(node.name),), LINEAR)
        nodes.append(node)
    detector.blueprint = replace(detector.blueprint, graph=Graph(tuple(nodes), graph.input))
    for pool in graph.all(AvgPool):
        layer = detector[pool.name]
        layer.assign(torch.tensor(1 / pool.window.area), torch.zeros(layer.channels))


def _refitted(
    teacher: Detector,
    student: Detector,
    choices: Mapping[str, Choice],
    surveys: Mapping[str, Survey],
    pixels: Tensor,
) -> Detector:
    student.change(choice.neuron for choice in choices.values())
    for name, choice in choices.items():
        student[name].set_ceiling(choice.ceiling)
        student[name].domain, student[name].thrift = choice.domain, choice.thrift
    random, float_units, units = torch.Generator().manual_seed(0), teacher.units(), student.units()
    progress, chunk = (
        track(teacher.steps, "Calibrating"),
        max(1, CHUNK_PIXELS // pixels[0, 0].numel()),
    )

    def chunked(function: Callable[[list[Tensor]], Tensor], inputs: list[Tensor]) -> Tensor:
        chunks = zip(*(x.split(chunk) for x in inputs), strict=True)
        return torch.cat([function([x.float() for x in each]) for each in chunks])

    def routed(name: str, counts: list[Tensor]) -> Tensor:
        """The student's node of this name, which may be another kind of pool."""
        node = student.graph[name]
        assert isinstance(node, Route)
        return route(node, counts).half()

    def refitted(step: Layer[Neuron], floats: list[Tensor], counts: list[Tensor]) -> Pair:
        name, node = step.synapses.layer, step.synapses
        layer, (weight, bias) = student[name], teacher[name].folded()
        if isinstance(node, Linear):
            places = some_places(
                node.window, floats[0], surveys[name].salience, weight[0].numel(), random
            )
            wanted = patches(node.window, floats, float_units[name], places, layer.conv.groups)
            seen = patches(node.window, counts, units[name], places, layer.conv.groups)
            if student.graph.is_plain:  # whose weights are rounded to its thresholds
                weight, bias = refit(weight, bias, wanted, seen, PLAIN_RIDGE, None)
            else:
                weight, bias = refit(weight, bias, wanted, seen, RIDGE, units[name])
        layer.assign(weight, bias + (choices[name].shift if name in choices else 0))

        def fire(inputs: list[Tensor]) -> Tensor:
            ours = layer.fused if step.pool else replace(layer.fused, pool=None)
            fired = student.compute(ours, inputs, units[name])
            return fired.half() if ours.name == step.name else routed(step.name, [fired])

        if step.neuron is None:
            return bias, bias  # nothing reads a head
        return chunked(lambda x: teacher.compute(step, x, float_units[name]), floats), chunked(
            fire, counts
        )

    def apply(step: Step, inputs: list[Pair]) -> Pair:
        next(progress)
        floats, counts = (list(side) for side in zip(*inputs, strict=True))
        if isinstance(step, Layer):
            return refitted(step, floats, counts)
        return route(step, floats), chunked(lambda x: routed(step.name, x), counts)

    run(teacher.steps, (pixels, pixels), apply)
    progress.close()
    return student
