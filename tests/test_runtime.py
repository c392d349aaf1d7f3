"""Whatever happens to a Lava run, it ends in a clear error and leaves nothing behind."""

import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from neurodet.backends.base import Job
from neurodet.backends.circuit import fastest_stepper
from neurodet.backends.lava.client import Worker
from neurodet.backends.lava.specs import SpikingSpec, StockSpec
from neurodet.detection.options import Netx, RunOptions
from neurodet.errors import NeurodetError
from neurodet.integer.schedules import Graded
from tests.conftest import ROOT
from tests.networks import model_of, random_network, random_pixels

NETWORK, PIXELS = random_network(11, 2, chain=True), random_pixels(0, 2)
JOB = Job(NETWORK, Graded(1), 32, 32)
FRAME = np.zeros((32, 32, 3), np.uint8)


def assert_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(filter(alive, processes))


def family(pid):
    """A process and its descendants, none of which may hold named shared memory."""
    members = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    maps = (region.path for member in members for region in member.memory_maps())
    assert not [path for path in maps if path.startswith("/dev/shm") and Path(path).exists()]
    return members


@pytest.fixture
def worker():
    worker = Worker(SpikingSpec(JOB, 2, fastest_stepper))
    assert len(list(worker.exchange([FRAME]))) == 1
    members = family(worker.process.pid)
    assert len(members) >= 5
    yield worker
    worker.close()
    assert_gone(members)


def test_an_exception_in_a_step_arrives_with_its_message(worker):
    with pytest.raises(NeurodetError, match=r"Lava stopped: .*Mismatch"):
        list(worker.exchange([FRAME[:5]]))


@pytest.mark.parametrize("victim", [0, 2, -1])
def test_a_killed_process_is_reported(worker, victim):
    members = family(worker.process.pid)
    members[victim].kill()
    assert_gone(members)
    with pytest.raises(NeurodetError, match="killed"):
        list(worker.exchange([FRAME] * 50))


@dataclass
class Unbuildable:
    hosting = "processes"

    def build(self, pipes):
        raise ValueError("no such graph")


def test_an_exception_in_a_stock_graph_arrives_too():
    layers = model_of(NETWORK).file.form.layers
    with pytest.raises(NeurodetError, match="Mismatch"):
        list(Worker(StockSpec(layers, {"head": len(layers) - 1}, Netx())).exchange([FRAME[:5]] * 9))


def test_a_failure_to_build_is_reported():
    with pytest.raises(NeurodetError, match="ValueError: no such graph"):
        list(Worker(Unbuildable()).exchange([FRAME]))


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_parent_ends_lava(sent, demo_net, scans):
    images = [str(scans.parent / "val" / "images")] * 500
    command = [
        sys.executable,
        "-u",
        "-m",
        "neurodet",
        "run",
        demo_net,
        *images,
        "--backend",
        "lava",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert b"object" in parent.stdout.readline()
        members = family(parent.pid)
        parent.send_signal(sent)
        assert b"Traceback" not in parent.communicate(timeout=60)[1]
    assert parent.returncode in (130, -signal.SIGKILL) and len(members) >= 6
    assert_gone(members)


def test_thirty_runs_after_torch_threads_leak_no_descriptor():
    torch.ones(500, 500) @ torch.ones(500, 500)
    assert len(list(torch.utils.data.DataLoader(range(4), num_workers=1))) == 4
    model, counts = model_of(NETWORK), []
    expected, limits = model.heads(PIXELS)[0], resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        for _ in range(30):
            with model:
                np.testing.assert_array_equal(model.heads(PIXELS, backend="lava")[0], expected)
            counts.append(psutil.Process(os.getpid()).num_fds())
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert max(counts) <= counts[0]


FORK = """
import os, sys
import numpy as np
import neurodet
from tests.networks import random_pixels

model, pixels = neurodet.load(sys.argv[1]), random_pixels(0, 4, 64, 64)
expected = model.heads(pixels)[0]

def check(*frames):
    for backend in ("lava", "native", "torch"):
        (heads,) = model.heads(pixels[[*frames]], backend=backend)
        np.testing.assert_array_equal(heads, expected[[*frames]])

check(0)
if not os.fork():
    check(1, 2)
    model.close()
    sys.exit()
assert os.wait()[1] == 0
check(3)
"""


def test_a_fork_starts_its_own_backend_and_leaves_the_parents_alone(demo_net):
    subprocess.run([sys.executable, "-c", FORK, demo_net], cwd=ROOT, check=True, timeout=200)


def test_an_abandoned_stream_does_not_spoil_the_next():
    with model_of(NETWORK) as model:
        stream = model.stream([FRAME] * 20, RunOptions.of("lava"))
        next(stream)
        np.testing.assert_array_equal(model.heads(PIXELS, backend="lava"), model.heads(PIXELS))
        stream.close()
        np.testing.assert_array_equal(model.heads(PIXELS, backend="lava"), model.heads(PIXELS))


@pytest.mark.parametrize("schedule", ["exact", "rate"])
def test_an_image_gives_the_same_alone_in_a_batch_and_after_another(schedule):
    model, pixels = model_of(random_network(5)), random_pixels(0, 5)
    together = model.heads(pixels, schedule=schedule)[0]
    for i in (3, 0, 3):
        np.testing.assert_array_equal(
            model.heads(pixels[[i]], schedule=schedule)[0][0], together[i]
        )
