"""`verify` passes a sound file, and catches each planted fault."""

import shutil
import subprocess
import sys

import h5py
import pytest

import neurodet
from neurodet.analysis import verification
from neurodet.backends.brian import simulation
from tests.conftest import ROOT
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


def test_a_signed_network_is_verified_without_netx(tmp_path, cli):
    network = random_network(4, 127, signed=True, any_window=True)
    (path := tmp_path / "a.net").write_bytes(model_of(network).file.content)
    code, out, _ = cli("verify", path)
    assert code == 0 and "NetX was left out" in out and "`neurodet convert --levels L`" in out
    rows = {tuple(line.split()[:2]) for line in out.splitlines() if " attention" in line}
    assert rows == {("brian2", "binary"), ("lava", "binary"), ("lava", "graded")}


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


@pytest.mark.parametrize(
    ("file", "sound", "faulty"),
    [
        ("plan.py", "neurons.bias + neurons.threshold // 2", "neurons.bias"),
        ("synapses.py", "weight.reshape(len(weight)", "weight[..., ::-1].reshape(len(weight)"),
    ],
)
def test_a_bug_in_the_engines_source_is_caught_by_every_reference(
    file, sound, faulty, net, tmp_path
):
    """The bug is in the source, so that Lava's worker would have it too."""
    source = (
        shutil.copytree(ROOT / "neurodet", tmp_path / "neurodet") / "backends" / "native" / file
    )
    assert sound in source.read_text()
    source.write_text(source.read_text().replace(sound, faulty))
    command = [sys.executable, "-m", "neurodet", "verify", net]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    rows = [line.split() for line in done.stdout.splitlines() if " conv" in line and "%" in line]
    assert done.returncode == 1
    assert {row[0] for row in rows if row[-1] != "0"} == {"brian2", "lava", "netx"}


def test_a_hard_reset_is_caught(net, monkeypatch):
    def group(self, name, threshold, reset, *more, **constants):
        hard = reset.replace("v -= theta * worth", "v = 0")
        return sound(self, name, threshold, hard, *more, **constants)

    sound = simulation._Circuit._group
    monkeypatch.setattr(simulation._Circuit, "_group", group)
    first = neurodet.verify(net, against="brian2").first_difference
    assert first.startswith("layer conv0") and "step 1" in first
