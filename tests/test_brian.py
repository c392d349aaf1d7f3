"""Whole small networks in Brian2, spike for spike."""

import runpy

import numpy as np
import pytest

from neurodet.backends.base import Job
from neurodet.backends.brian.simulation import simulate
from neurodet.backends.native.backend import NativeBackend
from neurodet.graph.nodes import IMAGE
from neurodet.integer.schedules import Binary, Exact, Rate
from tests.conftest import ROOT
from tests.networks import frames, random_network, random_pixels


@pytest.mark.parametrize(
    ("seed", "levels", "signed", "kind"),
    [
        *((seed, levels, False, Exact) for seed, levels in ((2, 3), (5, 1), (7, 9))),
        *((seed, levels, False, Rate) for seed, levels in ((2, 3), (5, 1), (8, 9))),
        *((3, 5, False, Binary), (4, 127, True, Binary), (6, 9, True, Binary), (1, 3, True, Exact)),
    ],
)
def test_end_to_end_from_pixels_alone(seed, levels, signed, kind):
    network = random_network(seed, levels, signed, any_window=True)
    images = frames(random_pixels(seed, 2, 12, 20))
    job = Job(
        network,
        kind.of(network.levels, 7 if kind is Rate else None),
        12,
        20,
        tuple(network.neurons),
    )
    wanted = {name: np.arange(job.graph.values[name].size) for name in job.outputs}
    theirs = simulate(job, wanted, {IMAGE: np.reshape(images, (2, -1))})
    for i, ours in enumerate(NativeBackend(job).stream(images)):
        for name, values in ours.items():
            np.testing.assert_array_equal(theirs[name][i].ravel(), values.ravel(), name)
    assert any(theirs[name].any() for name in job.heads)


def test_the_mean_conversion_error_is_zero_at_a_shift_of_one_half(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "sim")
    mean_errors = runpy.run_path(ROOT / "sim" / "conversion_error.py")["mean_errors"]
    np.testing.assert_allclose(list(mean_errors(0.5).values()), 0, atol=1e-9)
    for levels, errors in mean_errors(0.0).items():
        np.testing.assert_allclose(errors, 0.5 / levels, atol=1e-9)
