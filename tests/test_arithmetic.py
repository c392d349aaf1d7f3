"""Faults that other tools have had, as networks small enough to work out by eye."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from neurodet.backends.arrays.stepper import ArrayStepper
from neurodet.backends.base import Job
from neurodet.backends.brian.simulation import simulate
from neurodet.backends.circuit import fastest_stepper
from neurodet.backends.model import SpikingModel
from neurodet.backends.parts import Part
from neurodet.detection.options import Numpy, RunOptions
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import IMAGE, Concat
from neurodet.integer.schedules import Exact, Rate
from neurodet.targets.netx.target import LOIHI
from tests.networks import integer_values, layered, model_of, random_network, random_pixels

STEPPERS = pytest.mark.parametrize("stepper", [ArrayStepper, fastest_stepper])


def drive(stepper, network, schedule, node, trains):
    """The spikes of one node when its source fires `trains`, [steps, h, w, channels]."""
    job = Job(network, schedule, *trains.shape[1:3])
    nodes = tuple(each for each in network.graph.nodes if each.layer == node)
    source = nodes[0].source
    machine = stepper(Part(job, nodes, (source,), (node,), {}))
    steps = (machine.step(t % schedule.steps, {source: np.uint8(x)}) for t, x in enumerate(trains))
    return [int(outputs[node].flat[0]) for outputs in steps]


KERNEL = np.arange(1, 10).reshape(3, 3)
LOPSIDED = layered(([[KERNEL, 0 * KERNEL, 0 * KERNEL]], 0, 1), levels=9)


def lit(height, width):
    image, expected = np.zeros((height, width, 3), np.uint8), np.zeros((height, width))
    image[1, 4, 0], expected[0:3, 3:6] = 1, KERNEL[::-1, ::-1]
    return image, expected


@pytest.mark.parametrize("backend", ["native", "numpy", "torch", "lava", "netx"])
def test_a_kernel_is_neither_flipped_nor_transposed(backend):
    image, expected = lit(32, 32) if backend == "netx" else lit(5, 7)
    with model_of(LOPSIDED) as model:
        (outputs,) = model.outputs([image], RunOptions.of(backend))
    np.testing.assert_array_equal(outputs["head1"][..., 0], expected)


def test_a_kernel_is_neither_flipped_nor_transposed_in_brian2():
    image, expected = lit(5, 7)
    job = Job(LOPSIDED, Exact(9), 5, 7)
    sums = simulate(job, {"head1": np.arange(35) * 6}, {IMAGE: image.reshape(1, -1)})["head1"]
    np.testing.assert_array_equal(sums.reshape(5, 7), expected)


ONE = np.ones((1, 3, 1, 1))


@STEPPERS
@pytest.mark.parametrize(("drive_", "spikes"), [(4, [0, 1]), (5, [1, 0]), (6, [1, 0])])
def test_a_neuron_fires_at_its_threshold_and_above(stepper, drive_, spikes):
    # With L = 1 and θ = 10 it starts at 5, so the first step brings it to 9, 10 or 11.
    network = layered((ONE, 0, 1), ([[[[0]]]], drive_, 10), levels=1)
    assert drive(stepper, network, Rate(2, 1), "conv1", np.zeros((2, 1, 1, 1))) == spikes


@STEPPERS
def test_a_negative_potential_is_kept(stepper):
    network = layered((ONE.repeat(2, 0), 0, 1), ([[[[-25]], [[10]]]], 0, 10), levels=1)
    trains = np.array([[1, 0], [0, 1], [0, 1], [0, 1]]).reshape(4, 1, 1, 2)
    assert drive(stepper, network, Rate(4, 1), "conv1", trains) == [0, 0, 0, 1]


@STEPPERS
def test_input_that_cancels_gives_a_stray_spike_only_in_rate(stepper):
    network = layered((ONE.repeat(2, 0), 0, 1), ([[[[20]], [[-20]]]], 0, 10), levels=2)
    trains = np.array([[1, 0], [0, 1], [0, 0], [0, 0]]).reshape(4, 1, 1, 2)
    assert drive(stepper, network, Exact(2), "conv1", trains) == [0, 0, 0, 0]
    assert drive(stepper, network, Rate(2, 2), "conv1", trains[:2]) == [1, 0]


@STEPPERS
def test_max_pool_of_alternating_trains_gives_two_spikes(stepper):
    trains = np.zeros((4, 2, 2, 1))
    trains[0::2, 0, 0] = trains[1::2, 1, 1] = 1
    network = layered((ONE, 0, 1), pool="max")
    assert drive(stepper, network, Rate(4, 4), "pool1", trains) == [1, 0, 1, 0]


@pytest.mark.parametrize("backend", ["native", "numpy", "torch"])
@pytest.mark.parametrize("pool", ["max", "avg"])
def test_pooling_an_odd_grid_matches_torch(backend, pool):
    image = np.random.default_rng(0).integers(0, 2, (6, 7, 3), np.uint8)
    counts = torch.tensor(image.sum(2), dtype=float)[None]
    expected = F.max_pool2d(counts, 2) if pool == "max" else 4 * F.avg_pool2d(counts, 2)
    (outputs,) = model_of(layered((ONE, 0, 1), pool=pool)).outputs([image], RunOptions.of(backend))
    np.testing.assert_array_equal(outputs["head2"][..., 0], expected[0])


def test_branches_of_different_depths_and_thresholds_line_up():
    def is_uneven(graph):
        depths = ({graph.values[s].depth for s in join.sources} for join in graph.all(Concat))
        return any(len(each) > 1 for each in depths)

    network = next(n for n in map(random_network, range(20)) if is_uneven(n.graph))
    pixels = random_pixels(0, 3)
    expected = integer_values(network, pixels)
    for i, outputs in enumerate(
        model_of(network).outputs(pixels.transpose(0, 2, 3, 1), RunOptions(Numpy()))
    ):
        for name, total in outputs.items():
            np.testing.assert_array_equal(total, expected[name][i])


@given(st.integers(1, 1000), st.sampled_from([1, 4, 63]))
def test_the_kernels_division_is_exact_at_every_step_edge(threshold, levels):
    threshold = threshold * (32 if levels == 1 else 8 if levels == 4 else 1)
    weight = np.reshape([127, 127, 1], (1, 3, 1, 1))
    edges = np.arange(levels + 1) * threshold - threshold // 2
    sums = (edges[:, None] + [-1, 0, 1]).ravel().clip(0, 64000 - threshold)
    bias = 0 if levels < 63 else 31 * threshold
    sums = (sums - bias).clip(0)
    image = np.uint8([np.c_[sums // 254, sums // 254, sums % 254]])
    (outputs,) = model_of(layered((weight, bias, threshold), levels=levels)).outputs([image])
    expected = np.minimum((sums + bias + threshold // 2) // threshold, levels)
    np.testing.assert_array_equal(outputs["head1"][0, :, 0], expected)


@pytest.mark.parametrize("threshold", [0, -3])
def test_a_threshold_below_one_is_refused(threshold):
    with pytest.raises(NeurodetError, match="conv0"):
        layered((ONE, 0, threshold))


def test_a_layer_that_could_overflow_a_backend_is_refused():
    with pytest.raises(NeurodetError, match=r"current of layer conv1 can reach 25,2.*any backend"):
        layered((np.ones((64, 3, 1, 1)), 0, 1), (np.full((1, 64, 7, 7), -128), 0, 1), levels=63)


def test_the_longest_frame_overflows_no_potential():
    network = layered((127 * ONE, 2**24 - 1, 1), levels=1)
    rate, white = (
        RunOptions.of(schedule="rate", steps=network.most_steps),
        np.full((1, 1, 3), 255, "u1"),
    )
    (outputs,) = SpikingModel(network).outputs([white], rate)
    assert 100 < network.most_steps == outputs["head1"][0, 0, 0]
    with pytest.raises(NeurodetError, match="number of steps"):
        list(SpikingModel(network).outputs([white], replace(rate, steps=rate.steps + 1)))


def test_a_layer_that_could_overflow_its_target_is_refused():
    network = layered((127 * ONE, 0, 1))
    with pytest.raises(NeurodetError, match=r"current of layer conv0 can reach 97,155.*32,767"):
        LOIHI.lower(network)
