"""The graph's passes, and what happens to an operation that nothing handles."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neurodet.backends.activity import _by_node, measure
from neurodet.backends.arrays.numpy_backend import NumpyBackend
from neurodet.backends.base import Job
from neurodet.backends.brian.simulation import simulate
from neurodet.backends.model import SpikingModel
from neurodet.backends.native.backend import NativeBackend
from neurodet.errors import NeurodetError
from neurodet.graph import stored
from neurodet.graph.builder import Builder
from neurodet.graph.graph import Graph, run
from neurodet.graph.nodes import (
    IMAGE,
    AvgPool,
    Concat,
    IntegerNode,
    Linear,
    Route,
    Spike,
    Upsample,
    _Node,
)
from neurodet.integer.schedules import Exact
from neurodet.integer.work import schedule_work
from neurodet.nn import checkpoint
from neurodet.nn.detector import Detector
from neurodet.nn.operations import route
from neurodet.targets.netx.target import CPU
from tests.conftest import ROOT
from tests.graphs import SIZES, random_graph
from tests.networks import (
    blueprint_of,
    compute,
    frames,
    integer_values,
    random_network,
    random_pixels,
)

SEEDS = st.integers(0, 10**6)


@given(SEEDS)
def test_a_random_graph_has_every_operation(seed):
    graphs = (random_network(seed, 4, signed, any_window=True).graph for signed in (False, True))
    assert {type(node) for graph in graphs for node in graph.nodes} == set(get_args(IntegerNode))


@given(SEEDS, st.sampled_from([1, 4, 63]), st.booleans(), st.sampled_from(SIZES))
def test_inferred_shapes_and_ranges_hold(seed, levels, signed, size):
    network = random_network(seed, levels, signed, any_window=True)
    actual = integer_values(network, random_pixels(seed, 2, *size))
    for name, value in network.graph.at(*size).values.items():
        assert actual[name].shape[1:] == value.channels_last
        assert (value.low <= actual[name]).all() and (actual[name] <= value.peak).all()
    for conv in network.graph.weighted:
        assert np.abs(actual[conv.name]).max() <= network.currents[conv.layer]


@given(SEEDS)
def test_inferred_scales_bring_the_integers_to_the_true_means(seed):
    network = random_network(seed, any_window=True)
    graph, integers = network.graph, integer_values(network, random_pixels(seed))

    def real(node, inputs):
        if isinstance(node, Route):
            return route(node, inputs)
        return torch.tensor(integers[node.name]).permute(0, 3, 1, 2).double()

    for name, wanted in list(graph.trace(None, real).items())[1:]:
        value = graph.values[name]
        error = value.scale * integers[name] + value.offset - wanted.permute(0, 2, 3, 1).numpy()
        assert (
            np.abs(error) <= value.offset + 1e-9
        ).all()  # the offset is half of what shifts lose


@given(SEEDS)
def test_the_fused_detector_equals_its_nodes_one_by_one(seed):
    torch.manual_seed(seed)
    graph = random_graph(np.random.default_rng(seed), any_window=True)
    detector, pixels = (
        Detector(blueprint_of(graph).spiking(4)).double(),
        torch.tensor(random_pixels(seed)),
    )
    for layer in detector.hidden:
        layer.set_ceiling(0.1 + torch.rand(layer.conv.out_channels))

    def plain(node, inputs):
        if isinstance(node, Linear):
            weight, bias = detector[node.layer].folded()
            return compute(node, inputs, {node.layer: weight.numpy()}, {}) + bias.view(-1, 1, 1)
        if isinstance(node, Spike):
            step = detector[node.layer].step.view(-1, 1, 1)
            return (inputs[0] / step + 0.5).floor().clip(0, 4) * step
        if isinstance(node, AvgPool):
            return compute(replace(node, gain=2**50), inputs, {}, {}) / 2**44 / node.window.area
        return compute(node, inputs, {}, {})

    with torch.no_grad():
        torch.testing.assert_close(
            detector(pixels), run(detector.graph.nodes, pixels.double() / 255, plain)
        )


@given(SEEDS, st.booleans())
def test_a_blueprint_survives_its_json(seed, signed):
    floats = blueprint_of(random_graph(np.random.default_rng(seed), any_window=True, signed=signed))
    assert stored.from_json(stored.to_json(floats), None, stored.slopes(floats.graph)) == floats
    mixed = random_network(seed, 9, signed=True, any_window=True).blueprint
    assert stored.from_json(stored.to_json(mixed), mixed.levels) == mixed


def test_layers_with_different_levels_reload_with_their_own():
    net = Builder()
    net.head(net.conv(net.conv(IMAGE, 8), 8), 6)
    detector = Detector(blueprint_of(net.graph(32)).spiking(4))
    detector.change([replace(detector.graph["conv1"], levels=8)])
    reloaded = checkpoint.unpack(checkpoint.pack(detector))
    assert [spike.levels for spike in reloaded.graph.all(Spike)] == [4, 8]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda n: Upsample("conv0", n[1].sources), "a neuron must read a current"),
        (lambda n: Spike("conv0", (IMAGE,), 4), "a neuron must read a current"),
        (lambda n: replace(n[0], groups=2), "do not fit 2 groups"),
        (lambda n: replace(n[2], sources=("head1",)), "must read earlier layers"),
        (lambda n: replace(n[2], sources=("conv0", "conv0")), "only one layer"),
        (lambda n: Concat("head1", ("conv0",)), "leads to no head"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(change, cause):
    net = Builder()
    net.head(net.conv(IMAGE, 8), 6)
    with pytest.raises(NeurodetError, match=cause):
        net.graph(32).replacing([change(net.nodes)])


@dataclass(frozen=True)
class Shuffle(_Node):
    """An operation that only the inference has heard of."""


@pytest.fixture
def shuffled(monkeypatch):
    """A network that was checked with a concat, and then has a `Shuffle` in its place."""
    network = random_network(5)
    activity = measure(SpikingModel(network), frames(random_pixels(0)), Exact(4))
    graph, concat = network.graph, network.graph.all(Concat)[0]
    nodes = tuple(Shuffle(n.name, n.sources) if n is concat else n for n in graph.nodes)
    vars(graph).update(nodes=nodes, by_name={node.name: node for node in nodes})
    return network, activity


def job_of(network):
    return Job(network, Exact(4), 32, 32)


def in_brian(network, _):
    wanted = {conv.layer: np.arange(6) for conv in network.graph.heads}
    simulate(job_of(network), wanted, {IMAGE: np.zeros((1, 32 * 32 * 3))})


def spikes_by_node(network, activity):
    names = tuple(activity.spikes)
    _by_node(network.graph, names, np.concatenate(list(activity.spikes.values()), None))


USES = {
    "inference": lambda network, _: Graph(network.graph.nodes, (3, 32, 32)),
    "fusion": lambda network, _: NativeBackend(job_of(network)),
    "the array code": lambda n, _: list(NumpyBackend(job_of(n)).stream(frames(random_pixels(0)))),
    "Brian2": in_brian,
    "NetX": lambda network, _: CPU.lower(network),
    "the count of spikes": spikes_by_node,
    "the count of operations": lambda network, activity: schedule_work(network, activity, Exact(4)),
    "the file format": lambda network, _: stored.to_json(network.blueprint),
    "PyTorch": lambda network, _: route(*network.graph.all(Shuffle), []),
}


@pytest.mark.parametrize("who", USES)
def test_an_unknown_operation_is_refused_by_name(who, shuffled):
    with pytest.raises(NeurodetError, match=f"{who} does not handle Shuffle, which layer concat"):
        USES[who](*shuffled)


def test_mypy_names_the_files_that_the_manual_lists_for_a_new_operation_or_code(tmp_path):
    package = shutil.copytree(ROOT / "neurodet", tmp_path / "neurodet")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    if (ROOT / ".mypy_cache").exists():
        shutil.copytree(ROOT / ".mypy_cache", tmp_path / ".mypy_cache")
    for file, union, extended in (
        ("graph/nodes.py", "\nRoute = ", "\nclass Operation(_Node): ...\nRoute = Operation | "),
        (
            "integer/schedules.py",
            "\nSchedule = ",
            "\nclass NewCode(Code): ...\nSchedule = NewCode | ",
        ),
    ):
        (package / file).write_text((package / file).read_text().replace(union, extended))
    errors = subprocess.run(
        [sys.executable, "-m", "mypy"], cwd=tmp_path, capture_output=True, text=True
    )
    manual = (ROOT / "docs" / "architecture.md").read_text()
    for what, name in (("An operation", "Operation"), ("A code", "NewCode")):
        failing = set(re.findall(rf'neurodet/(\S+\.py):.*"unhandled".*"{name}"', errors.stdout))
        (row,) = (line for line in manual.splitlines() if line.startswith(f"| {what} |"))
        assert failing == set(re.findall(r"`(\S+\.py)`", row.split("|")[3])) != set()
