"""QCFS, and the integer network against the detector that it came from."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import neurodet
from neurodet.conversion.quantize import quantize
from neurodet.conversion.rounding import round_neurons
from neurodet.errors import NeurodetError
from neurodet.graph.builder import Builder
from neurodet.graph.inference import Value
from neurodet.graph.nodes import IMAGE
from neurodet.importers.loading import load_detector
from neurodet.integer.network import largest_current
from neurodet.nn.detector import Detector
from neurodet.nn.model import TorchModel
from neurodet.nn.qcfs import qcfs_counts
from neurodet.showcase.demo import CHECKPOINT
from neurodet.showcase.scans import scan
from neurodet.targets.netx.comparators import comparator_biases
from neurodet.targets.netx.target import TARGETS
from tests.conftest import ROOT
from tests.networks import blueprint_of, integer_values, model_of, random_pixels


def up_to(peak):
    return replace(Value.of("x", (len(peak), 1, 1), 0, 0, 1), peak=peak)


@given(st.floats(-3, 9), st.floats(0.1, 5), st.integers(1, 16))
def test_qcfs_and_its_gradients_follow_the_formulas(z, ceiling, levels):
    zt, ct = (torch.tensor(v, dtype=float, requires_grad=True) for v in (z, ceiling))
    output = qcfs_counts(zt * levels / ct, levels) * ct / levels
    output.backward()
    expected = ceiling / levels * min(max(math.floor(z * levels / ceiling + 0.5), 0), levels)
    assert output.item() == pytest.approx(expected)
    if min(abs(z), abs(z - ceiling)) > 1e-6:
        inside = 0 < z < ceiling
        assert zt.grad.item() == pytest.approx(float(inside))
        assert ct.grad.item() == pytest.approx(
            (expected - z) / ceiling if inside else float(z > 0), abs=1e-9
        )


@given(
    st.integers(0, 10**6), st.integers(-9, 4), st.integers(-2, 7), st.sampled_from(list(TARGETS))
)
def test_rounding_never_passes_a_limit(seed, weights, biases, target):
    rng, limits = np.random.default_rng(seed), TARGETS[target]
    weight, peak = rng.normal(size=(5, 20, 3, 3)) * 10.0**weights, rng.integers(1, 256, 20)
    integers, layer, _ = round_neurons(
        weight, rng.normal(size=5) * 10.0**biases, up_to(peak), 4, limits
    )
    extremes = [
        (integers * side * peak[:, None, None]).sum((1, 2, 3))
        for side in (integers > 0, integers < 0)
    ]
    np.testing.assert_array_equal(np.abs(extremes).max(0), largest_current(integers, up_to(peak)))
    assert np.abs(extremes).max() <= limits.current and layer.threshold.min() >= 1
    assert np.abs(comparator_biases(layer, 4)).max() <= limits.bias


@given(st.integers(0, 10**6))
def test_rounded_neurons_count_like_the_real_ones(seed):
    rng = np.random.default_rng(seed)
    weight, bias = rng.normal(size=(8, 30, 3, 3)) / 16, rng.normal(2, 1, 8)
    integers, layer, loss = round_neurons(weight, bias, up_to(np.full(30, 4)), 4, TARGETS["cpu"])
    x = rng.integers(0, 5, (500, 270))
    real = np.floor(x @ weight.reshape(8, -1).T + bias + 0.5).clip(0, 4)
    total = x @ integers.reshape(8, -1).T + layer.bias + layer.threshold // 2
    error = (total // layer.threshold).clip(0, 4) - real
    assert np.abs(error).max() <= 1 and np.abs(error).mean() < 0.02 and loss.error < 0.02


@pytest.mark.parametrize("target", list(TARGETS))
def test_the_integer_network_finds_what_the_checkpoint_finds(target):
    detector, images = load_detector(CHECKPOINT), [scan(seed)[0] for seed in range(4)]
    ours = model_of(quantize(detector, TARGETS[target])[0]).detect(images, confidence=0.5)
    for found, expected in zip(ours, TorchModel(detector).detect(images, 0.5), strict=True):
        assert sorted(d.name for d in found) == sorted(d.name for d in expected) != []
        boxes = [sorted((d.name, d.box) for d in each) for each in (found, expected)]
        np.testing.assert_allclose(*([box for _, box in each] for each in boxes), atol=8)


def qcfs(net, levels=4):
    torch.manual_seed(0)
    detector = Detector(blueprint_of(net.graph(32)).spiking(levels)).requires_grad_(False)
    for layer in detector.hidden:
        layer.set_ceiling(torch.tensor(0.5))
    return detector


def small():
    net = Builder()
    net.head(net.conv(net.conv(IMAGE, 8, 3), 8, 3), 6)
    return qcfs(net)


def test_a_wide_average_pool_beside_its_input_keeps_its_weights():
    net = Builder()
    x = net.conv(IMAGE, 8, 3)
    net.head(net.concat(net.pool(x, "avg", 13), x), 6)
    detector, pixels = qcfs(net), random_pixels(0)
    network = quantize(detector)[0]
    assert network.graph.values["pool1"].peak.max() <= 255
    assert np.count_nonzero(network.weights["head3"][:, :8]) > 40
    ours, theirs = model_of(network).heads(pixels)[0], TorchModel(detector).heads(pixels)[0]
    assert np.abs(ours - theirs).mean() < 0.05 * theirs.std()


def test_dead_and_constant_channels_give_their_constant():
    detector = small()
    layer = detector["conv0"]
    layer.norm.bias[:4] = torch.tensor([-1e6, 0.25, 0.375, 1e6])
    layer.conv.weight[1], layer.norm.weight[2] = 0, 1e-12
    counts = integer_values(quantize(detector)[0], random_pixels(0))["conv0"]
    assert [set(counts[..., c].flat) for c in range(4)] == [{0}, {2}, {3}, {4}]


@pytest.mark.parametrize("fault", ["conv.weight", "log_ceiling"])
def test_a_value_that_is_not_a_number_is_refused(fault):
    detector = small()
    detector["conv1"].get_parameter(fault).data.view(-1)[0] = math.nan
    with pytest.raises(NeurodetError, match="conv1"):
        quantize(detector)


def test_a_layer_that_rounding_would_ruin_is_refused():
    net = Builder()
    net.head(net.conv(net.conv(IMAGE, 256), 8, 7), 6)
    with pytest.raises(
        NeurodetError, match=r"conv1 does not fit the loihi target's currents up to 32,767"
    ):
        quantize(qcfs(net, levels=32), TARGETS["loihi"])


@pytest.mark.parametrize(("name", "score"), [("yolo-lite", 0.615), ("yolov7-tiny", 0.680)])
def test_a_shipped_model_has_its_published_score(name, score, assets, tmp_path):
    net = neurodet.export(ROOT / "models" / f"pidray-{name}.pt", tmp_path / "a.net").path
    assert neurodet.evaluate(net, assets / "data" / "pidray").map50 == pytest.approx(
        score, abs=1e-3
    )


def test_the_bundled_model_finds_the_objects_of_new_scans(demo_net, scans):
    assert neurodet.evaluate(demo_net, scans, "train").map50 > 0.9
