"""The native kernels, the PyTorch path and the NumPy reference agree on random networks."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neurodet import limits
from neurodet.backends.arrays.numpy_backend import NumpyBackend
from neurodet.backends.arrays.torch_backend import TorchBackend
from neurodet.backends.base import Aligner, Job
from neurodet.backends.circuit import Circuit, fastest_stepper, gather
from neurodet.backends.native.backend import NativeBackend
from neurodet.backends.parts import whole
from neurodet.integer.schedules import SCHEDULES, Graded, Rate
from tests.conftest import ROOT
from tests.graphs import SIZES
from tests.networks import (
    assert_same,
    frames,
    integer_values,
    layered,
    random_network,
    random_pixels,
)


@st.composite
def jobs(draw, schedules=tuple(SCHEDULES)):
    kind = SCHEDULES[draw(st.sampled_from(schedules))]
    signed = kind is not Rate and draw(st.booleans())
    levels = draw(st.sampled_from([1, 2, 4, 4, 7, 16, limits.COUNT if signed else limits.LEVELS]))
    network = random_network(draw(st.integers(0, 10**6)), levels, signed, any_window=True)
    schedule = kind.of(network.levels, draw(st.integers(1, 19)) if kind is Rate else None)
    height, width = draw(st.sampled_from(SIZES))
    probes = tuple(network.neurons) if draw(st.booleans()) else ()
    return Job(network, schedule, height, width, probes, trains=draw(st.booleans()))


def inputs(job):
    return random_pixels(1, 3, job.height, job.width)


@given(jobs(("exact", "binary", "graded")))
def test_stepping_through_time_gives_the_integer_network(job):
    expected = integer_values(job.network, inputs(job))
    results = list(NumpyBackend(job).stream(frames(inputs(job))))
    assert len(results) == 3
    worths = (2 if job.schedule.name == "binary" else 1) ** np.arange(job.schedule.steps)[::-1]
    for i, outputs in enumerate(results):
        for name, value in outputs.items():
            total = np.tensordot(worths, value, 1) if value.ndim == 4 else value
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
        Graded(1),
        8,
        8,
    )
    images = [np.full((8, 8, 3), value, np.uint8) for value in (255, 130, 10)]
    job = replace(job, probes=("conv0", "conv1"))
    assert_same(NativeBackend(job).stream(images), NumpyBackend(job).stream(images))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("schedule", "signed"), [(Graded(1), False), (Graded(1), True), (Rate(5, 4), False)]
)
def test_cuda_replays_batches_of_any_length(schedule, signed):
    job = Job(random_network(0, 4, signed, any_window=True), schedule, 32, 32)
    backend, images = TorchBackend(job), frames(random_pixels(1, 7, 32, 32))
    for some in (images[:3], images[3:], images[2:3], images[:3]):
        assert_same(backend.stream(some), NumpyBackend(job).stream(some))
    assert sorted(backend.recordings) == [1, 4]


def test_threads_share_the_torch_backends_device():
    job = Job(random_network(0), Rate(5, 4), 32, 32)
    images = frames(random_pixels(1, 8, 32, 32))
    expected = list(NumpyBackend(job).stream(images))

    def check(count):
        assert_same(TorchBackend(job).stream(images[:count]), expected[:count])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(1, 9)))


def interpreted_cuda_kernel_equals_numpy():
    from neurodet.backends.arrays.cuda import CudaStepper

    for seed, schedule in enumerate([Rate(3, 4), Graded(1), Graded(1)]):
        network = random_network(seed, 4, signed=seed == 2, any_window=True)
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


def test_an_edit_of_simd_never_runs_stale_kernels(demo_net, tmp_path):
    package = shutil.copytree(ROOT / "neurodet", tmp_path / "neurodet")  # with its cached kernels
    heads = f"neurodet.load({str(demo_net)!r}).heads(np.zeros((1, 3, 32, 32), 'uint8'))"
    run = f"import neurodet, numpy as np; print({heads}[0].sum())"
    before = subprocess.check_output([sys.executable, "-c", run], cwd=tmp_path)
    simd = package / "backends" / "native" / "simd.py"
    simd.write_text(simd.read_text().replace("floats([0.5]", "floats([99.5]"))
    assert subprocess.check_output([sys.executable, "-c", run], cwd=tmp_path) != before
