"""Machines that are not as assumed, each played by a stand-in."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import pytest
import torch

import neurodet
from neurodet.backends.arrays import torch_backend
from neurodet.backends.arrays.numpy_backend import NumpyBackend
from neurodet.backends.base import Job
from neurodet.integer.schedules import Rate
from neurodet.showcase.demo import CHECKPOINT
from neurodet.training import cluster
from tests.conftest import ROOT
from tests.networks import assert_same, frames, random_network, random_pixels
from tests.test_training import SMALL

JOB = Job(random_network(0), Rate(3, 4), 32, 32)
IMAGES = frames(random_pixels(0))


def test_an_install_that_cannot_be_written_runs_without_a_home(cli, demo_net, scans, tmp_path):
    # Root can write anywhere, except into a folder whose name a file has taken.
    skipped = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "neurodet", tmp_path / "neurodet", ignore=skipped)
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_CACHE"))}
    line = ["run", demo_net, scans.parent / "val", "--json"]
    out = subprocess.check_output(
        [sys.executable, "-m", "neurodet", *line], cwd=tmp_path, env=kept | {"HOME": os.devnull}
    )
    assert json.loads(out) == json.loads(cli(*line)[1])


@pytest.mark.parametrize("locked", [".", "val/labels"])
def test_a_locked_folder_is_not_taken_for_an_empty_one(locked, demo_net, scans, tmp_path):
    data = shutil.copytree(scans.parent, tmp_path / "data")
    as_a_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    line = [sys.executable, "-m", "neurodet", "eval", demo_net, "--data", data / scans.name]
    (data / locked).chmod(0)
    result = subprocess.run([*as_a_user, *line], capture_output=True, text=True)
    (data / locked).chmod(0o700)
    assert result.returncode == 1 and "no permission to open a folder" in result.stderr


def train_and_run_with_a_gpu_listed(scans, out):
    torch.cuda.device_count = lambda: 1
    assert neurodet.train(scans, out, epochs=1, **SMALL).exists()
    assert_same(torch_backend.TorchBackend(JOB).stream(IMAGES), NumpyBackend(JOB).stream(IMAGES))


def test_a_gpu_that_is_listed_but_unusable_leaves_the_work_to_the_cpu(scans, tmp_path):
    # Only a new process can be kept from a real GPU.
    run = "import sys, tests.test_machines as t; t.train_and_run_with_a_gpu_listed(*sys.argv[1:])"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    line = [sys.executable, "-c", run, scans, tmp_path]
    done = subprocess.run(line, env=hidden, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("cannot be used, so this runs on the CPU") == 2


def test_without_a_c_compiler_triton_gives_way_to_plain_pytorch(monkeypatch, capsys):
    cuda = pytest.importorskip(
        "neurodet.backends.arrays.cuda", reason="needs a GPU build of PyTorch"
    )

    def no_compiler(*arguments):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(cuda.CudaStepper, "_launch", no_compiler)
    backend = torch_backend.TorchBackend(JOB)
    backend.stepper = torch_backend.best_stepper(backend.part, backend.device)
    assert_same(backend.stream(IMAGES), NumpyBackend(JOB).stream(IMAGES))
    assert "plain PyTorch runs: Failed to find C compiler" in capsys.readouterr().err


def test_the_callers_torch_modes_change_nothing():
    backend = torch_backend.TorchBackend(JOB)
    for mode in (torch.inference_mode(), torch.autocast(backend.device), torch.enable_grad()):
        with mode:
            assert_same(backend.stream(IMAGES), NumpyBackend(JOB).stream(IMAGES))


def full_gpu(*arguments, **options):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nMore advice")


def too_much_for_opencv(*arguments, **options):
    cv2.repeat(IMAGES[0].copy(), 2**24, 2**19)


def too_much_for_torch(*arguments, **options):
    torch.empty(2**50)


@pytest.mark.parametrize(
    ("place", "failure"),
    [
        ("torch.nn.functional.conv2d", full_gpu),
        ("torch.nn.functional.conv2d", too_much_for_torch),
        ("cv2.resize", too_much_for_opencv),
        ("cv2.imdecode", too_much_for_opencv),
    ],
)
def test_too_little_memory_gives_one_line(place, failure, cli, scans, monkeypatch):
    image = scans.parent / "val" / "images" / "synthetic-000.png"
    monkeypatch.setattr(place, failure)
    code, _, errors = cli("run", CHECKPOINT, image)
    assert code == 1 and errors.startswith("error: out of memory") and len(errors.splitlines()) == 1
    with pytest.raises(neurodet.NeurodetError, match="out of memory"):
        neurodet.load(CHECKPOINT).detect(image)


def test_under_torchrun_data_workers_follow_the_cores(monkeypatch):
    gpu = replace(cluster.Cluster.join(), device=torch.device("cuda"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(24))
    assert gpu.workers == 6
