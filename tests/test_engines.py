"""The native kernels, the PyTorch path and the NumPy reference agree on random networks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neurodet.backends.base import Aligner, Job
from neurodet.backends.circuit import Circuit, fastest_stepper, gather
from neurodet.backends.native.engine import NativeBackend
from neurodet.backends.parts import whole
from neurodet.backends.portable import TorchBackend
from neurodet.backends.reference import NumpyBackend
from neurodet.graph.schedule import Schedule
from tests.conftest import ROOT
from tests.networks import (
    assert_same,
    frames,
    integer_values,
    layered,
    random_network,
    random_pixels,
)


@st.composite
def jobs(draw, schedules=("exact", "graded", "rate")):
    levels = draw(st.sampled_from([1, 2, 4, 4, 7]))
    network = random_network(draw(st.integers(0, 10**6)), levels, chain=draw(st.booleans()))
    name = draw(st.sampled_from(schedules))
    schedule = Schedule.of(levels, name, draw(st.integers(1, 19)) if name == "rate" else None)
    height, width = draw(st.sampled_from([(32, 32), (12, 20), (4, 28)]))
    probes = tuple(network.neurons) if draw(st.booleans()) else ()
    return Job(network, schedule, height, width, probes, trains=draw(st.booleans()))


def inputs(job):
    return random_pixels(1, 3, job.height, job.width)


@given(jobs(("exact", "graded")))
def test_stepping_through_time_gives_the_integer_network(job):
    expected = integer_values(job.network, inputs(job))
    results = list(NumpyBackend(job).stream(frames(inputs(job))))
    assert len(results) == 3
    for i, outputs in enumerate(results):
        for name, value in outputs.items():
            total = value.sum(0) if value.ndim == 4 else value
            np.testing.assert_array_equal(total, expected[name][i], name)


@given(jobs())
def test_kernels_equal_numpy(job):
    images = frames(inputs(job))
    expected = list(NumpyBackend(job).stream(images))
    native = NativeBackend(job)
    assert_same(native.stream(images), expected)
    assert_same(native.stream([np.ascontiguousarray(images[1])]), expected[1:2])


@given(jobs())
def test_kernels_equal_numpy_one_step_at_a_time(job):
    images, aligner = frames(inputs(job)), Aligner(job.lags)
    circuit = Circuit(whole(job), fastest_stepper)
    periods = (gather(job, circuit.steps(frame)) for frame in aligner.flushed(images))
    assert_same(filter(None, map(aligner.push, periods)), NumpyBackend(job).stream(images))


@given(jobs())
def test_torch_equals_numpy(job):
    images = frames(inputs(job))
    assert_same(TorchBackend(job).stream(images), NumpyBackend(job).stream(images))


def test_kernels_equal_numpy_at_the_largest_sums():
    weights = np.full((16, 3, 1, 1), 127), np.full((16, 16, 5, 5), -128)
    job = Job(
        layered((weights[0], 0, 4000), (weights[1], 30000, 500), levels=2),
        Schedule("graded", 1),
        8,
        8,
    )
    images = [np.full((8, 8, 3), value, np.uint8) for value in (255, 130, 10)]
    job = replace(job, probes=("conv0", "conv1"))
    assert_same(NativeBackend(job).stream(images), NumpyBackend(job).stream(images))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("schedule", [Schedule("graded", 1), Schedule("rate", 5)])
def test_cuda_replays_batches_of_any_length(schedule):
    job = Job(random_network(0), schedule, 32, 32)
    backend, images = TorchBackend(job), frames(random_pixels(1, 7, 32, 32))
    for some in (images[:3], images[3:], images[2:3], images[:3]):
        assert_same(backend.stream(some), NumpyBackend(job).stream(some))
    assert sorted(backend.recordings) == [1, 4]


def test_threads_share_the_torch_backends_device():
    job = Job(random_network(0), Schedule("rate", 5), 32, 32)
    images = frames(random_pixels(1, 8, 32, 32))
    expected = list(NumpyBackend(job).stream(images))

    def check(count):
        assert_same(TorchBackend(job).stream(images[:count]), expected[:count])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(1, 9)))


def interpreted_cuda_kernel_equals_numpy():
    from neurodet.backends.cuda import CudaStepper

    for seed, schedule in enumerate([Schedule("rate", 3), Schedule("graded", 1)] * 2):
        network = random_network(seed)
        job = Job(network, schedule, 12, 20, tuple(network.neurons))
        backend, images = TorchBackend(job), frames(inputs(job))
        backend.stepper, backend.batch = CudaStepper(backend.part, "cpu"), 2
        assert_same(backend.stream(images), NumpyBackend(job).stream(images))


def test_the_cuda_kernel_is_exact_in_tritons_interpreter():
    pytest.importorskip("triton", reason="needs a GPU build of PyTorch")
    run = "import tests.test_engines as t; t.interpreted_cuda_kernel_equals_numpy()"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", run], env=environment, cwd=ROOT, check=True)


@pytest.mark.parametrize("cap", ["AVX2", "AVX2_VNNI"])
def test_exact_under_an_older_instruction_set(cap):
    check = "from neurodet.backends.native.isa import ISA; assert ISA.lanes == 8"
    run = f"import pytest; exit(pytest.main(['-q', '-k', 'kernels_equal', {__file__!r}]))"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": cap}
    subprocess.run([sys.executable, "-c", f"{check}; {run}"], env=environment, check=True)
