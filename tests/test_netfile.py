"""The `.net` file: our reader, untouched NetX, and the files of earlier releases."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neurodet
from neurodet.backends.lava import compat
from neurodet.errors import NeurodetError
from neurodet.files import Output
from neurodet.integer.file import NETWORK, NetFile
from neurodet.targets.netx.comparators import comparator_form
from neurodet.targets.netx.cores import cores
from neurodet.targets.netx.file import NetxFile
from tests.conftest import FIXTURES, ROOT
from tests.networks import model_of, random_network, random_pixels

SOUND = model_of(random_network(1, chain=True)).file.content


def written(network, path):
    Output(path, NETWORK).write(NetxFile.of(network, path).content)
    return path


@pytest.mark.parametrize("signed", [False, True])
def test_a_network_survives_the_round_trip(signed, tmp_path):
    network = random_network(5, 4, signed, any_window=True)
    read = NetFile.read(written(network, tmp_path / "a.net")).network
    assert read.blueprint == network.blueprint
    np.testing.assert_equal(read.weights, network.weights)
    for name, layer in {**network.neurons, **network.readouts}.items():
        np.testing.assert_equal(vars({**read.neurons, **read.readouts}[name]), vars(layer))


@pytest.mark.parametrize("name", ["v1.net", "v1.pt", "v2.net", "v2.pt"])
def test_files_of_each_format_version_open_whole(name):
    model, expected = neurodet.load(FIXTURES / name), np.load((FIXTURES / name).with_suffix(".npz"))
    assert model.classes == ("knife", "größe") and model.levels == (3 if "1" in name else 127)
    for i, head in enumerate(model.heads(expected["pixels"])):
        close = np.isclose(head, expected[f"{name}{i}"], atol=1e-4)
        assert (
            close.all() if name.endswith(".net") else close.mean() > 0.9
        )  # a tie may flip a count
    if name.endswith(".net"):
        assert not neurodet.verify(model, against=[]).differences


def stock_python():
    """Untouched lava-dl on Python 3.10, which `make .venv-stock/installed` sets up."""
    python = ROOT / ".venv-stock" / "bin" / "python"
    if python.exists():
        return [python]
    script = "runpy.run_path(sys.argv[0], run_name='__main__')"
    return [sys.executable, "-c", f"import neurodet.lava, runpy, sys; sys.argv.pop(0); {script}"]


def stock_netx(network, pixels, folder):
    np.save(folder / "in.npy", pixels)
    files = [written(network, folder / "a.net"), folder / "in.npy", folder / "out.npy"]
    command = [*stock_python(), ROOT / "sim" / "stock_netx.py", *files]
    return subprocess.run(command, capture_output=True, text=True, timeout=400)


@pytest.mark.parametrize("seed", [11, 3])
def test_a_chain_runs_exactly_in_the_stock_loader(seed, tmp_path):
    network, pixels = random_network(seed, 2, chain=True), random_pixels(0, 3)
    result = stock_netx(network, pixels, tmp_path)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), model_of(network).heads(pixels)[0])


def test_the_stock_loader_raises_on_a_branching_file(tmp_path):
    assert "NotImplementedError" in stock_netx(random_network(5), random_pixels(0), tmp_path).stderr


def test_the_step_limit_keeps_every_adder_within_24_bits():
    form = comparator_form(random_network(5))
    adders = [layer for layer in form.layers if layer.role == "add"]
    binary = [
        a.weight.sum((1, 2, 3)).max() for a in adders if form.layers[a.sources[0]].role == "compare"
    ]
    assert 0 < form.step_limit * max(binary) < 2**23


def test_the_core_estimate_matches_intels_yolo_kp_log():
    layers = [(16, 224, 27), (32, 112, 144), (64, 56, 288), (128, 28, 576), (256, 28, 1152)]
    layers += [(256, 14, 2304), (512, 14, 2304), (256, 14, 512), (512, 14, 2304), (48, 14, 512)]
    logged = [224, 112, 56, 28, 56, 16, 32, 14, 32, 4]
    estimate = [cores((channels, side, side), fan_in) for channels, side, fan_in in layers]
    assert estimate[:-1] == logged[:-1] and abs(estimate[-1] - logged[-1]) <= 1


def newer(file):
    file["neurodet/version"][()] = 3


def huge(file):
    del file["neurodet/layers/conv0/weight"]
    file.create_dataset("neurodet/layers/conv0/weight", (2**40,), "i1", chunks=(1024,))


def linked(file):
    file["neurodet/other"] = h5py.ExternalLink("other.h5", "/")


def zero_threshold(file):
    file["neurodet/layers/conv0/threshold"][0] = 0


def foreign(file):
    del file["neurodet"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (newer, "version 3"),
        (huge, "claims"),
        (linked, "link"),
        (zero_threshold, "conv0"),
        (foreign, "did not export"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(damage, cause, tmp_path):
    with h5py.File(path := written(random_network(1), tmp_path / "a.net"), "r+") as file:
        damage(file)
    with pytest.raises(NeurodetError, match=cause):
        neurodet.load(path)


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.sampled_from([1, 64, 4096]))
def test_damage_to_any_byte_is_refused(tmp_path, place, length):
    content = bytearray(SOUND)
    start = int(place * (len(content) - length))
    content[start : start + length] = bytes(255 - byte for byte in content[start : start + length])
    (path := tmp_path / "a.net").write_bytes(content)
    with pytest.raises(NeurodetError, match="damaged|not a readable"):
        neurodet.load(path)


@pytest.mark.parametrize(("old", "layer"), [(False, "conv0"), (False, "head11"), (True, "conv0")])
def test_a_zeroed_bias_is_refused_even_in_a_file_without_a_checksum(old, layer, demo_net, tmp_path):
    with h5py.File(
        path := shutil.copy(FIXTURES / "v1.net" if old else demo_net, tmp_path), "r+"
    ) as file:
        file[f"neurodet/layers/{layer}/bias"][1] = 0
    with pytest.raises(NeurodetError, match="damaged"):
        neurodet.load(path)
    assert neurodet.verify(path, against=[]).differences


def test_a_truncated_file_is_refused(tmp_path):
    path = written(random_network(1), tmp_path / "a.net")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(NeurodetError, match="truncated"):
        neurodet.load(path)


def deploy(*arguments):
    command = [sys.executable, ROOT / "hardware" / "deploy.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def loihi_net(tmp_path):
    from neurodet.showcase.demo import CHECKPOINT

    return neurodet.export(CHECKPOINT, tmp_path / "a.net", target="loihi", size=64).path


def test_deploy_has_a_dry_run_and_never_falls_back(loihi_net, demo_net, scans):
    dry = deploy(loihi_net, "--dry-run", "--host-layers", "1")
    assert dry.returncode == 0 and "cores" in dry.stdout and "reading pool1" in dry.stdout
    assert "--target loihi" in deploy(demo_net, "--dry-run").stderr
    if not compat.installed("lava.utils.loihi2_profiler"):
        real = deploy(loihi_net, scans.parent / "val")
        assert real.returncode == 1 and real.stderr.count("\n") == 1 and "extension" in real.stderr


@pytest.mark.skipif(not compat.installed("lava.utils.loihi2_profiler"), reason="needs a Loihi chip")
def test_a_chip_computes_the_integer_network(loihi_net):
    pixels = random_pixels(0, 2, 64, 64)
    with neurodet.load(loihi_net) as model:
        np.testing.assert_array_equal(model.heads(pixels, backend="loihi"), model.heads(pixels))
