"""`verify` passes a sound file, and catches each planted fault."""

import shutil
from dataclasses import replace

import h5py
import pytest

import neurodet
from neurodet.analysis import verification
from neurodet.backends.brian import simulation
from neurodet.backends.native import engine
from tests.networks import model_of, random_network


@pytest.fixture
def net(tmp_path):
    path = tmp_path / "small.net"
    path.write_bytes(model_of(random_network(11, 2, chain=True)).file.content)
    return path


def test_a_sound_file_has_no_difference_and_every_layer_spikes(net, cli):
    code, out, _ = cli("verify", net, "--every-neuron")
    assert code == 0 and out.endswith("0 differences\n") and "generated" in out
    rows = [line.split() for line in out.splitlines() if " conv" in line]
    assert {row[0] for row in rows} == {"brian2", "lava", "netx"}
    assert all(row[4] != "0" and row[5:] == ["100.00%", "0"] for row in rows)


def test_sampling_is_declared(net, monkeypatch):
    monkeypatch.setattr(verification, "SAMPLE_SYNAPSES", 20_000)
    result = neurodet.verify(net, against="brian2")
    assert 0 < min(row.share for row in result.rows) < 0.5 and not result.differences
    assert any("sample" in note for note in result.notes)


def test_a_changed_threshold_names_its_layer(demo_net, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(verification, "SAMPLE_SYNAPSES", 20_000)
    with h5py.File(path := shutil.copy(demo_net, tmp_path), "r+") as file:
        file["neurodet/layers/conv4/threshold"][3] += 1
    code, out, _ = cli("verify", path, "--against", "brian2")
    assert code == 1 and "First difference: layer conv4, channel 3" in out


def test_a_changed_stock_bias_is_caught_by_running_it(net):
    with h5py.File(net, "r+") as file:
        file["layer/1/bias"][0] = -30000
    result = neurodet.verify(net, against=["netx"])
    first = next(row for row in result.rows if row.against == "netx" and row.differing)
    assert first.first.startswith("layer conv0, channel 0, row ")


def test_a_kernel_that_the_engine_flips_is_caught(net, monkeypatch):
    def flipped(part):
        network = part.job.network
        name, layer = next((n, v) for n, v in network.neurons.items() if v.weight.shape[2] > 1)
        neurons = {**network.neurons, name: replace(layer, weight=layer.weight[..., ::-1])}
        return plan(replace(part, job=replace(part.job, network=replace(network, neurons=neurons))))

    plan = engine.Plan
    monkeypatch.setattr(engine, "Plan", flipped)
    rows = neurodet.verify(net, against="brian2,lava").rows
    assert {row.against for row in rows if row.differing} == {"brian2", "lava"}


def test_a_hard_reset_is_caught(net, monkeypatch):
    def group(self, name, threshold, reset, **constants):
        return sound(self, name, threshold, reset.replace("v -= theta", "v = 0"), **constants)

    sound = simulation._Circuit._group
    monkeypatch.setattr(simulation._Circuit, "_group", group)
    first = neurodet.verify(net, against="brian2").first_difference
    assert first.startswith("layer conv0") and "step 1" in first
