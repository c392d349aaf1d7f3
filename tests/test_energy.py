"""Operation counts against a spike-by-spike count, and against NeuroBench."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from neurobench.benchmarks import Benchmark
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import TorchModel
from torch import nn

import neurodet
from neurodet.analysis.prices import PRICES
from neurodet.backends.activity import measure, measure_codes
from neurodet.backends.model import SpikingModel
from neurodet.data.listing import images_in
from neurodet.detection.options import RunOptions
from neurodet.detection.sources import frames_of
from neurodet.graph.nodes import Add, Attention, Linear, MaxPool, Spike, Weighted
from neurodet.integer.schedules import Exact, Graded
from neurodet.integer.work import Work, schedule_work
from neurodet.targets.netx.cost import comparator_work
from tests.conftest import ROOT
from tests.networks import frames, integer_values, model_of, random_network, random_pixels


def brute_force(events, window, rows, columns):
    """Visit every synapse of one output channel, and add up what reaches it."""
    (down, across), total = window.axes, 0
    for y, x, dy, dx in itertools.product(*map(range, (rows, columns, *window.kernel))):
        row = y * down.stride + dy * down.dilation - down.before
        column = x * across.stride + dx * across.dilation - across.before
        if 0 <= row < events.shape[-3] and 0 <= column < events.shape[-2]:
            total += int(events[..., row, column, :].sum())
    return total


@pytest.mark.parametrize(("seed", "signed"), [(2, False), (5, False), (7, True)])
@pytest.mark.parametrize("name", ["exact", "binary", "graded", "rate"])
def test_counts_equal_a_brute_force_count(seed, signed, name):
    model = SpikingModel(random_network(seed, 6, signed and name != "rate", any_window=True))
    graph, images = model.network.graph, frames(random_pixels(seed, 3))
    options = RunOptions.of("numpy", name, 9 if name == "rate" else None)
    schedule = options.schedule_for(model.network)
    work = schedule_work(model.network, measure(model, images, schedule), schedule)
    probes = tuple(node.name for node in graph.nodes if not isinstance(node, Weighted))
    results = list(model.outputs(images, options, probes))
    for node in (node for node in graph.weighted[1:] if isinstance(node, Linear)):
        events = np.abs([[outputs[source] for outputs in results] for source in node.sources])
        events = events > 0 if name == "graded" else events
        reached = brute_force(events, node.window, *graph.values[node.name].grid) / 3
        fan_out = 1 if isinstance(node, Add) else node.channels / node.groups
        counted = work[node.layer].binary_ops + work[node.layer].graded_ops
        assert counted == pytest.approx(fan_out * reached)


def test_a_staircase_pays_for_its_comparisons_and_attention_does_not_spike(scans):
    network = random_network(7, 6, signed=True, any_window=True)
    result = neurodet.energy(SpikingModel(network), scans).to_json()
    binary, (attention,) = result["forms"]["binary"], network.graph.all(Attention)[:1]
    places = np.prod(network.graph.values[attention.name].grid)
    assert binary["layers"][attention.layer]["host_macs"] == places**2 * (4 + 6)
    assert not next(row for row in result["layers"] if row["name"] == attention.layer)["spiking"]
    assert result["schedule"] == "binary" and set(result["forms"]) == {"exact", "binary", "graded"}
    table, first = network.neurons["conv0"].table, network.graph.values["conv0"]
    stairs = [len(list(itertools.groupby(row))) for row in table]
    halvings = sum((count - 1).bit_length() for count in stairs) * np.prod(first.grid)
    assert binary["layers"]["conv0"]["comparisons"] == pytest.approx(halvings)
    free = replace(PRICES["memory"], comparison=0).spiking(
        Work(**{k: binary[k] for k in vars(Work())})
    )
    assert binary["microjoules"]["memory"] * 1e6 - free == pytest.approx(
        10.1 * binary["comparisons"]
    )


def test_comparator_counts_equal_a_run_of_the_stock_layers():
    model, pixels = model_of(random_network(3, chain=True)), random_pixels(0, 1)
    x, expected = torch.from_numpy(pixels).double(), 0
    for i, layer in enumerate(model.file.form.layers[1:]):
        weight = torch.from_numpy(layer.weight).double()
        convolve = lambda x, w, g=layer: torch.conv2d(x, w, None, g.stride, g.padding, 1, g.groups)  # noqa: E731
        synapses = (
            torch.ones_like(weight)
            if layer.bias is not None or layer.role == "total"
            else (weight != 0).double()
        )
        expected += convolve((x != 0).double(), synapses).sum().item() if i else 0
        x = convolve(x, weight) + (
            0 if layer.bias is None else torch.tensor(layer.bias).view(-1, 1, 1)
        )
        x = (x > 0).double() if layer.role == "compare" else x // 64
    activities = measure_codes(model, frames(pixels), [Exact(4), Graded(1)])
    total = sum(comparator_work(model.network, *activities).values(), Work())
    assert total.binary_ops + total.graded_ops == pytest.approx(expected)


def test_long_streams_do_not_overflow_the_running_sums():
    model, pixels = model_of(random_network(5)), random_pixels(0, 1)
    activity = measure(model, frames(pixels) * 300, Exact(4))
    for name, values in activity.spikes.items():
        np.testing.assert_array_equal(values, integer_values(model.network, pixels)[name][0])


class Neurons(nn.Module):
    """Takes a frame's currents with its steps along the batch, and gives its binary spikes."""

    def __init__(self, layer, levels):
        super().__init__()
        self.levels = levels
        self.bias, self.threshold = (
            torch.tensor(v).view(-1, 1, 1) for v in (layer.bias, layer.threshold)
        )

    def forward(self, currents):
        potential = currents.sum(0) + self.bias + self.threshold // 2
        return torch.stack(
            [potential >= (t + 1) * self.threshold for t in range(self.levels)]
        ).float()


def test_counts_equal_neurobenchs_on_a_real_model(scans, tmp_path):
    model = neurodet.load(
        neurodet.export(ROOT / "models" / "pidray-yolo-lite.pt", tmp_path / "a.net").path
    )
    network, layers = model.network, []
    for node in network.graph.nodes:
        if isinstance(node, MaxPool):
            layers.append(nn.MaxPool2d(2))
        elif isinstance(node, Spike):
            layers.append(Neurons(network.neurons[node.layer], network.levels))
        else:
            weight = torch.tensor(network.weights[node.layer]).float()
            layers.append(nn.Conv2d(1, 1, 1, padding=weight.shape[2] // 2, bias=False))
            layers[-1].weight.data = weight
    wrapped = TorchModel(nn.Sequential(*layers))
    wrapped.add_activation_module(Neurons)
    images = frames_of(images_in(scans.parent / "val"), model.blueprint)
    data = [
        (torch.tensor(image).permute(2, 0, 1)[None].float(), torch.zeros(1)) for image in images
    ]
    metrics = [[], [ActivationSparsity, SynapticOperations]]
    theirs = Benchmark(wrapped, torch.utils.data.DataLoader(data, None), [], [], metrics).run(
        quiet=True
    )
    ours = neurodet.energy(model, scans).to_json()
    assert ours["sparsity"] == pytest.approx(theirs["ActivationSparsity"], rel=1e-9)
    effective = sum(layer["effective_ops"] for layer in ours["layers"])
    assert effective == pytest.approx(theirs["SynapticOperations"]["Effective_ACs"], rel=1e-6)
    assert 0.8 < effective / ours["synaptic_ops"] < 1


def test_the_two_fixed_ratios_and_a_table_of_ones_own(demo_net, scans, tmp_path):
    (tmp_path / "costs.csv").write_text("ann_mac,9.2\nsynaptic_op,1.8")
    result = neurodet.energy(demo_net, scans, costs=tmp_path / "costs.csv").to_json()
    macs, first, ops = (result[key] for key in ("ann_macs", "first_layer_macs", "synaptic_ops"))
    assert result["ratios"]["fp32"] == pytest.approx(4.6 * macs / (4.6 * first + 0.9 * ops))
    assert result["ratios"]["int8"] == pytest.approx(0.3 * macs / (0.3 * first + 0.1 * ops))
    assert result["ratios"]["custom"] == pytest.approx(result["ratios"]["fp32"])
    growth = result["break_even"]["int8"] / result["firing_rate"]
    assert 0.3 * first + 0.1 * ops * growth == pytest.approx(0.3 * macs)
