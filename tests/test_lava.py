"""Real Lava graphs, of our Processes and of stock NetX blocks, against the NumPy reference."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurodet.backends.arrays.numpy_backend import NumpyBackend
from neurodet.backends.base import Job
from neurodet.backends.lava.backend import LavaBackend, StockBackend
from neurodet.backends.parts import split
from neurodet.detection.options import Lava, Netx, Numpy, RunOptions
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import IMAGE
from neurodet.integer.schedules import Exact
from tests.networks import assert_same, frames, model_of, random_network, random_pixels
from tests.test_engines import inputs, jobs

IMAGES = frames(random_pixels(3, 4))
NUMPY, NETX = RunOptions(Numpy()), RunOptions(Netx())


@settings(max_examples=6)
@given(jobs(), st.booleans())
def test_random_graphs(job, reference):
    backend, images = LavaBackend(job, Lava(reference=reference)), frames(inputs(job))
    assert_same(backend.stream(images), NumpyBackend(job).stream(images))
    backend.close()


@pytest.mark.parametrize("schedule", ["exact", "binary", "graded", "rate"])
def test_one_process_per_layer_streams_and_keeps_no_state(schedule):
    network = random_network(5)
    lava, probes = RunOptions.of("lava", schedule, per_layer=True), tuple(network.neurons)
    with model_of(network) as model:
        expected = list(model.outputs(IMAGES, RunOptions.of("numpy", schedule), probes))
        assert_same(model.outputs(IMAGES, lava, probes), expected)
        worker = model._shelf.started["lava"].backend.worker
        assert_same(model.outputs(IMAGES[2:3], lava, probes), expected[2:3])
        assert model._shelf.started["lava"].backend.worker is worker


@pytest.mark.parametrize("count", [2, 3, None])
def test_only_pixels_and_binary_spikes_cross_between_processes(count):
    network = random_network(5)
    job = Job(network, Exact(4), 32, 32)
    parts = split(job, count)
    assert len(parts) >= 2 and (count or len(parts) == len(network.graph.weighted))
    crossing = tuple({name for part in parts for name in part.inputs} - {IMAGE})
    for outputs in NumpyBackend(replace(job, probes=crossing)).stream(IMAGES):
        assert max(outputs[name].max() for name in crossing) == 1


@pytest.mark.parametrize(("seed", "levels"), [(5, 4), (2, 2), (7, 1), (3, 16)])
def test_stock_blocks_on_a_branching_graph(seed, levels):
    network = random_network(seed, levels)
    with model_of(network) as model:
        probes = tuple(network.neurons)
        expected = list(model.outputs(IMAGES, NUMPY, probes=probes))
        assert_same(model.outputs(IMAGES, NETX, probes=probes), expected)
        assert_same(model.outputs(IMAGES[1:], NETX, probes=probes), expected[1:])


@pytest.mark.parametrize("options", [Netx(stock_conv=True), Netx(host_layers=1)])
def test_stock_blocks_with_nothing_swapped_or_a_layer_on_the_host(options):
    with model_of(random_network(11, 2, chain=True)) as model:
        assert_same(model.outputs(IMAGES, RunOptions(options)), model.outputs(IMAGES, NUMPY))


def test_stock_blocks_restart_before_an_adder_can_overflow(monkeypatch):
    from neurodet.backends.lava import backend

    model, started = model_of(random_network(11, 2, chain=True)), []
    real = backend.Worker
    monkeypatch.setattr(backend, "Worker", lambda spec: started.append(real(spec)) or started[-1])
    stock = StockBackend(Job(model.network, Exact(2), 32, 32), Netx(), model.file)
    stock.limit = max(stock.lags.values()) + 3
    assert_same(stock.stream(IMAGES), model.outputs(IMAGES, NUMPY))
    stock.close()
    assert len(started) == 2


def test_stock_layers_refuse_what_they_cannot_compute():
    model = model_of(random_network(1))
    with pytest.raises(NeurodetError, match="rate"):
        model.heads(random_pixels(0), backend="netx", schedule="rate")
    with pytest.raises(NeurodetError, match="32x32 inputs, not 32x64"):
        model.heads(random_pixels(0, 1, 64), backend="netx")
    with pytest.raises(NeurodetError, match="--target loihi"):
        model.heads(random_pixels(0), backend="loihi")


OWN_GRAPH = """
import multiprocessing, sys
import numpy as np
multiprocessing.Lock()
import neurodet
from neurodet.lava import SpikingDetector
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source

detector, pixels = SpikingDetector(neurodet.load(sys.argv[1])), np.load(sys.argv[2])
steps = detector.steps + detector.latency
camera = source.RingBuffer(data=np.moveaxis(pixels, 0, -1).repeat(detector.steps, -1).astype(int))
log = sink.RingBuffer(shape=detector.out.shape, buffer=steps)
camera.s_out.connect(detector.inp)
detector.out.connect(log.a_in)
detector.run(RunSteps(steps), Loihi2SimCfg(select_tag="floating_pt"))
seen = log.data.get()
detector.stop()
np.save(sys.argv[2], [detector.heads(seen[:, t])[1] for t in (detector.latency - 1, steps - 1)])
"""


def test_the_detector_as_a_process_in_a_users_graph(tmp_path):
    model, pixels = model_of(random_network(5, 2)), random_pixels(0, 2)
    net, data, script = (tmp_path / name for name in ("a.net", "data.npy", "own.py"))
    net.write_bytes(model.file.content)
    np.save(data, pixels)
    script.write_text(OWN_GRAPH)
    subprocess.run([sys.executable, script, net, data], check=True, timeout=200)
    np.testing.assert_array_equal(np.load(data), model.heads(pixels)[1])
