"""The commands, as a user runs them."""

import inspect
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import typer

import neurodet
from neurodet.backends.lava import compat
from neurodet.cli.main import app
from neurodet.graph.architectures import yolo_lite
from neurodet.importers.loading import load_detector
from neurodet.nn import checkpoint
from neurodet.showcase.demo import CHECKPOINT
from neurodet.showcase.scans import scan
from neurodet.training.start import fresh


def test_help_and_a_native_run_import_no_torch(demo_net, scans):
    script = (
        "import sys; sys.modules['torch'] = sys.modules['lava'] = None; import neurodet.__main__"
    )
    for arguments in (["--help"], ["run", demo_net, scans.parent / "val"]):
        subprocess.run([sys.executable, "-c", script, *arguments], check=True)


def test_run_gives_boxes_in_the_images_pixels_and_saves_copies(cli, demo_net, scans, tmp_path):
    code, out, _ = cli("run", demo_net, scans.parent / "val", "--json", "--save", tmp_path)
    results = json.loads(out)
    assert code == 0 and len(results) == len(list(tmp_path.iterdir())) == 8
    truths = sorted([*outline.min(0), *outline.max(0)] for _, outline in scan(0)[1])
    np.testing.assert_allclose(sorted(d["box"] for d in results[0]["detections"]), truths, atol=12)
    assert results[0].keys() == {"image", "detections"}
    assert results[0]["detections"][0].keys() == {"class", "score", "box"}


def test_a_progress_bar_leaves_redirected_output_alone(demo_net, scans):
    terminal, screen = pty.openpty()
    command = [sys.executable, "-m", "neurodet", "run", demo_net, scans.parent / "val"]
    environment = os.environ | {"TERM": "xterm"}
    out = subprocess.check_output(command, stderr=screen, env=environment, text=True)
    assert out.count("synthetic-") == 8 and b"Detecting" in os.read(terminal, 2**16)
    os.close(terminal), os.close(screen)


def test_a_corrupt_image_is_named_and_the_rest_are_kept(cli, demo_net, scans, tmp_path):
    data = shutil.copytree(scans.parent, tmp_path / "data")
    (data / "val" / "images" / "synthetic-003.png").write_bytes(b"not a picture")
    counts = {"run": len, "eval": lambda out: out["images"], "energy": lambda out: out["images"]}
    for command, count in counts.items():
        where = [data / "val"] if command == "run" else ["--data", data]
        code, out, errors = cli(command, demo_net, *where, "--json")
        assert code == 1 and count(json.loads(out)) == 7 and errors.count("synthetic-003.png") == 1


def test_json_shapes_and_plain_output(cli, demo_net, scans):
    scores = json.loads(cli("eval", demo_net, "--data", scans, "--json")[1])
    assert list(scores) == [
        "map50",
        "map50_95",
        "precision",
        "recall",
        "f1",
        "images",
        "per_class",
        "classes_without_objects",
    ]
    assert scores["map50"] > 0.9
    found = json.loads(cli("inspect", demo_net, "--json")[1])
    assert found["loihi"]["cores"] == sum(layer["cores"] for layer in found["layers"])
    assert "mAP@.5" in cli("eval", CHECKPOINT, "--data", scans)[1]
    assert "modelled" in cli("energy", demo_net, "--data", scans)[1]
    assert "latency" in cli("inspect", demo_net)[1] and "conv0" in cli("inspect", CHECKPOINT)[1]


def test_the_timing_is_that_of_the_backend_and_has_units(cli, demo_net, monkeypatch):
    monkeypatch.setattr(neurodet, "run", lambda *arguments, **options: [], raising=False)
    stock = neurodet.inspect(demo_net)["loihi"]["latency"]
    assert "exact, 4 steps a frame, a latency of 28 steps" in cli("run", demo_net, "a.png")[2]
    errors = cli("run", demo_net, "a.png", "--backend", "netx")[2]
    assert f"stock NetX layers, 1 step a frame, a latency of {stock} steps" in errors


def test_export_prints_what_the_chips_widths_cost(cli, scans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, _ = cli("export", CHECKPOINT, "--target", "loihi", "--data", scans)
    assert code == 0 and re.search(r"integers for loihi +[01]\.\d{3}", out) and "for cpu" in out
    assert (tmp_path / "netx_exports" / f"{CHECKPOINT.stem}.net").exists()


def test_a_float_checkpoint_needs_data_to_export(cli, scans, tmp_path):
    checkpoint.save(fresh(yolo_lite(["a"], 64, 0.25)), path := tmp_path / "my float.pt")
    code, _, errors = cli("export", path, "-o", tmp_path / "a.net")
    assert code == 1 and f"neurodet convert '{path}' --data" in errors
    code, out, _ = cli("export", path, "-o", tmp_path / "a.net", "--data", scans.parent / "val")
    assert code == 0 and "no stock layers" in out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run NET missing.jpg --schedule slow", "slow"),
        ("run NET IMAGES --steps 7", "rate schedule"),
        ("run NET IMAGES --schedule rate --steps 100000", "4,096"),
        ("run NET IMAGES --save IMAGES", "an input too"),
        ("run NET IMAGES --confidence 2", "from 0 to 1"),
        ("run NET IMAGES --per-layer", "per_layer"),
        ("run NET IMAGES --backend lava --host-layers 1", "host_layers"),
        ("run NET missing.mp4", "no such file"),
        ("run CKPT IMAGES --backend lava", "neurodet export"),
        ("run missing.pt IMAGES", "no such file"),
        ("eval NET --data IMAGES", "needs the names of its classes: put a classes.txt"),
        ("eval NET --data DATA --split test", "`test`"),
        ("export CKPT --size 100", "multiple of 32"),
        ("export CKPT --size 64000", "4,096"),
        ("export NET", "already exported"),
        ("export CKPT -o IMAGES", "is a folder"),
        ("convert CKPT --data DATA --levels 1000 -o x.pt", "63"),
        ("train --data DATA --out x", "choose a model"),
        ("verify NET --against nest", "nest"),
        ("energy CKPT --data DATA", "neurodet export"),
    ],
)
def test_a_mistake_gives_one_line(cli, demo_net, scans, line, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "NET": demo_net,
        "CKPT": CHECKPOINT,
        "DATA": scans,
        "IMAGES": scans.parent / "val" / "images",
    }
    code, out, errors = cli(*(names.get(word, word) for word in line.split()))
    (message,) = (line for line in errors.splitlines() if not line.startswith("Schedule"))
    assert code and not out and message.startswith("error: ") and cause in message


def test_class_names_stay_text(cli, scans, tmp_path, monkeypatch):
    monkeypatch.setattr(compat, "installed", lambda module="": False)
    names, detector = (
        ("$\\x$", "<script>alert(1)</script>", "=1+1", "\x1b[2J"),
        load_detector(CHECKPOINT),
    )
    detector.blueprint = replace(detector.blueprint, classes=names)
    checkpoint.save(detector, tmp_path / "a.pt")
    config = {"val": str(scans.parent / "val" / "images"), "names": names}
    (data := tmp_path / "data.yaml").write_text(json.dumps(config))
    cli("export", tmp_path / "a.pt", "-o", net := tmp_path / "a.net")
    assert cli("report", net, "--data", data, "-o", tmp_path / "a.html")[0] == 0
    page = (tmp_path / "a.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and ">=1+1<" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert "\\x1b[2J" in cli("eval", net, "--data", data)[1]


def test_the_demo(cli, tmp_path):
    code, out, _ = cli("demo", "--out", tmp_path)
    assert code == 0 and "Synthetic scans, detected on the lava backend" in out
    assert len(re.findall(r"(?m)^lava .* 0$", out)) == 2
    assert "Synthetic" in (tmp_path / "report.html").read_text()


def test_without_lava_the_rest_works(cli, demo_net, scans, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lava", None)
    for name in [name for name in sys.modules if name.startswith("lava.")]:
        monkeypatch.delitem(sys.modules, name)
    code, out, _ = cli("demo", "--out", tmp_path)
    assert code == 0 and out.count(compat.INSTALL) == 1 and "native backend" in out
    code, _, errors = cli("run", demo_net, scans.parent / "val", "--backend", "lava")
    assert code == 1 and compat.INSTALL in errors


TWINS = {
    "train": "train",
    "convert": "convert",
    "export": "export",
    "run": "run",
    "eval": "evaluate",
}


@pytest.mark.parametrize("command", TWINS)
def test_a_commands_defaults_are_those_of_its_python_twin(command):
    theirs = inspect.signature(getattr(neurodet, TWINS[command])).parameters
    shared = [p for p in typer.main.get_command(app).commands[command].params if p.name in theirs]
    defaults = {p.name: p.default for p in shared if not p.required}
    assert len(defaults) > 4 and defaults == {name: theirs[name].default for name in defaults}
