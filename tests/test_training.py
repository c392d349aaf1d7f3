"""Short real runs of `train` and `convert`."""

import csv
import json
import socket
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import neurodet
from neurodet.conversion.calibration import sample_pixels
from neurodet.data.discover import open_dataset
from neurodet.errors import NeurodetError
from neurodet.graph.architectures import yolo_lite, yolov7_tiny
from neurodet.graph.nodes import AvgPool
from neurodet.heads import anchor_loss
from neurodet.importers.loading import load_detector
from neurodet.nn import checkpoint
from neurodet.showcase.demo import CHECKPOINT
from neurodet.showcase.scans import write_scans
from neurodet.training.augment import Augmenter, guess_style
from neurodet.training.batches import Batches
from neurodet.training.box_sizes import sample_sizes
from neurodet.training.loop import Trainer
from neurodet.training.start import fresh
from tests.datasets import write
from tests.networks import random_pixels

SMALL = {"model": "yolo-lite", "width": 0.25, "size": 64, "batch": 4}


def history(folder):
    return list(csv.DictReader((folder / "history.csv").read_text().splitlines()))


def weights(path):
    return torch.load(path, weights_only=True)["state"]


def test_it_learns_from_random_weights(tmp_path):
    data = write_scans(tmp_path / "data", train=96, val=16)
    best = neurodet.train(data, tmp_path, model="yolo-lite", width=0.5, size=96, epochs=20, batch=8)
    assert neurodet.evaluate(neurodet.export(best, tmp_path / "a.net").path, data).map50 > 0.3
    assert len(history(tmp_path)) == 20 and (tmp_path / "history.png").exists()


def test_a_killed_run_resumes_to_the_same_weights(scans, tmp_path, monkeypatch):
    neurodet.train(scans, tmp_path / "whole", epochs=3, **SMALL)

    def killed(rows, folder):
        if len(rows) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("neurodet.training.folder.write_history", killed)
        neurodet.train(scans, tmp_path / "cut", epochs=3, **SMALL)
    with pytest.raises(NeurodetError, match="--resume"):
        neurodet.train(scans, tmp_path / "cut", epochs=3, **SMALL)
    with pytest.raises(NeurodetError, match="seed=0, not 1"):
        neurodet.train(scans, tmp_path / "cut", epochs=3, resume=True, seed=1, **SMALL)
    neurodet.train(scans, tmp_path / "cut", epochs=3, resume=True, **SMALL)
    for name in ("last.pt", "best.pt"):
        torch.testing.assert_close(
            *(weights(tmp_path / run / name) for run in ("cut", "whole")), rtol=0, atol=0
        )


def test_worker_processes_make_the_same_batches(scans):
    data = open_dataset(scans, "train")
    batches = Batches(Augmenter(data, yolo_lite(data.classes, 64), "scan"), 4, seed=0)
    ahead, here = (list(batches.stream(range(2, 9), workers)) for workers in (2, 0))
    torch.testing.assert_close(ahead, here, rtol=0, atol=0)
    assert not torch.equal(here[0][0], here[batches.per_epoch][0])


UNGUARDED = """
import sys, neurodet, neurodet.training.cluster as cluster
print("started")
cluster.Cluster.workers = 2  # as on a GPU
neurodet.train(*sys.argv[1:], model="yolo-lite", size=64, epochs=1)
"""


def test_workers_do_not_run_the_users_script_again(scans, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, script, scans, tmp_path / "run"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.count("started") == 1


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(scans, tmp_path, monkeypatch):
    def loss(*arguments):
        factor = float("nan") if (tmp_path / "last.pt").exists() else 1
        return {name: factor * value for name, value in sound(*arguments).items()}

    sound = anchor_loss.detection_loss
    monkeypatch.setattr(anchor_loss, "detection_loss", loss)
    with pytest.raises(NeurodetError, match="not a number in epoch 2"):
        neurodet.train(scans, tmp_path, epochs=3, **SMALL)
    assert np.isfinite(neurodet.load(tmp_path / "last.pt").heads(random_pixels(0))[0]).all()


def test_the_spike_penalty_lowers_synaptic_operations(scans, tmp_path):
    def operations(sparsity):
        best = neurodet.train(scans, tmp_path / str(sparsity), epochs=5, sparsity=sparsity, **SMALL)
        net = neurodet.export(best.with_name("last.pt"), tmp_path / "a.net").path
        return neurodet.energy(net, scans).to_json()["synaptic_ops"]

    assert operations(20) < 0.8 * operations(0)


def test_a_teacher_must_be_the_same_network(scans, tmp_path):
    neurodet.train(scans, tmp_path / "a", init=CHECKPOINT, teacher=CHECKPOINT, size=64, epochs=1)
    assert {"heads", "features", "labels"} < history(tmp_path / "a")[0].keys()
    with pytest.raises(NeurodetError, match="cannot teach"):
        neurodet.train(scans, tmp_path / "b", teacher=CHECKPOINT, epochs=1, **SMALL)


def test_a_float_student_with_other_pools_can_be_taught(scans, tmp_path):
    other = {"activation": "leaky", "pool": "avg"}
    neurodet.train(scans, tmp_path, init=CHECKPOINT, teacher=CHECKPOINT, size=64, epochs=1, **other)
    assert float(history(tmp_path)[0]["features"]) > 0


def test_starting_from_upstream_weights_remakes_the_heads(assets, scans, tmp_path):
    source = assets / "weights" / "yolov7-tiny.pt"
    best = neurodet.train(scans, tmp_path, init=source, size=64, epochs=1, pool="avg", rate=1e-4)
    ours, theirs = load_detector(best), load_detector(source)
    assert ours.blueprint.classes == open_dataset(scans).classes and ours.levels == 4
    filters = (detector["conv0"].conv.weight.flatten(1) for detector in (ours, theirs))
    assert torch.cosine_similarity(*filters).min() > 0.99


@pytest.mark.parametrize("architecture", [yolo_lite, yolov7_tiny])
def test_convert_distils_without_labels(architecture, scans, tmp_path):
    torch.manual_seed(0)
    teacher, images = fresh(architecture(["thing"], 64, 0.25)), scans.parent / "train" / "images"
    pixels = sample_pixels(open_dataset(images, labelled=False), teacher.blueprint)
    with torch.no_grad():
        for _ in range(100):  # for the statistics of its batch norms
            teacher.train()(pixels)
    checkpoint.save(teacher, source := tmp_path / "float.pt")
    wanted = neurodet.load(source).heads(pixels.numpy())[0]

    options = {"levels": 4, "epochs": 20, "pool": "avg", "sparsity": 0.1, "batch": 8}
    result = neurodet.convert(source, images, tmp_path / "q.pt", **options)
    net = neurodet.load(neurodet.export(result, tmp_path / "q.net").path)
    assert net.levels == 4 and len(net.network.graph.all(AvgPool)) >= 5
    missed = (net.heads(pixels.numpy())[0] - wanted).var((0, 2, 3)).sum()
    assert missed < 0.8 * wanted.var((0, 2, 3)).sum()
    with pytest.raises(NeurodetError, match="input too"):
        neurodet.convert(source, images, source)


def test_a_stopped_conversion_goes_on_only_as_the_same_job(scans, tmp_path, monkeypatch, capsys):
    def convert(name, seed=0):
        path = neurodet.convert(
            CHECKPOINT, scans, tmp_path / name, size=128, levels=8, epochs=3, seed=seed
        )
        return weights(path), "Going on after epoch 1" in capsys.readouterr().err

    def killed(message):
        if message.startswith("epoch 2"):
            raise KeyboardInterrupt

    whole, _ = convert("whole.pt")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("neurodet.tasks.convert.note", killed)
        convert("cut.pt")
    (partial,) = tmp_path.glob("cut*")
    assert neurodet.load(partial).levels == 8
    assert not convert("cut.pt", seed=1)[1]
    cut, resumed = convert("cut.pt")
    assert resumed and not partial.exists()
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)


def test_distillation_comes_closer_to_the_teacher_than_calibration(scans, tmp_path):
    pixels = sample_pixels(open_dataset(scans), load_detector(CHECKPOINT).blueprint).numpy()

    def distance(epochs):
        result = neurodet.convert(CHECKPOINT, scans, tmp_path / "q.pt", levels=1, epochs=epochs)
        ours, theirs = (neurodet.load(path).heads(pixels)[0] for path in (result, CHECKPOINT))
        return np.square(
            1 / (1 + np.exp(-ours[:, 4::9])) - 1 / (1 + np.exp(-theirs[:, 4::9]))
        ).mean()

    assert distance(80) < 0.9 * distance(0)


def test_calibration_keeps_most_of_the_published_detector(assets, tmp_path):
    weights, data = assets / "weights" / "yolo-lite-voc.weights", assets / "data" / "voc2007"
    scores = neurodet.export(weights, tmp_path / "a.net", data=data).scores
    assert scores["checkpoint"] > 0.42 and scores["cpu"] > 0.97 * scores["checkpoint"]


def test_anchors_are_sampled_from_no_more_boxes_than_they_need(tmp_path):
    rng = np.random.default_rng(0)
    rows = "".join(f"0 {x} {y} 0.05 0.1\n" for x, y in rng.uniform(0.2, 0.8, (5000, 2)))
    data = open_dataset(write(tmp_path, {"a.png": None, "a.txt": rows, "classes.txt": "thing"}))
    augment = Augmenter(data, yolo_lite(data.classes, 160), "none")
    counted = Mock(wraps=augment, dataset=data)
    sizes = sample_sizes(counted)
    assert counted.call_count == 16 and 20_000 <= len(sizes) <= 40_000
    np.testing.assert_allclose(sizes, np.broadcast_to([8, 16], sizes.shape), atol=1e-3)


def test_turned_scans_keep_tight_boxes(scans):
    data = open_dataset(scans, "train")
    augment = Augmenter(data, yolo_lite(data.classes), guess_style(data))
    assert augment.style == "scan"
    for index in range(8):
        image, objects = augment._turned(index, np.random.default_rng(index), 0.0)
        steel = image[..., 0] < 130
        for x1, y1, x2, y2 in objects[:, 1:].round().astype(int):
            inside = steel[y1:y2, x1:x2]
            assert all(
                edge.any() for edge in (inside[:5], inside[-5:], inside[:, :5], inside[:, -5:])
            )


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "neurodet", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=400).stdout


def test_two_processes_train_and_evaluate_together(scans, demo_net, tmp_path):
    options = [f"--{name}={value}" for name, value in SMALL.items()]
    assert (
        torchrun("train", *options, "--epochs=2", "--data", scans, "--out", tmp_path).count(
            b"Wrote"
        )
        == 1
    )
    assert len(history(tmp_path)) == 2 and neurodet.load(tmp_path / "best.pt").levels == 4
    shared = json.loads(torchrun("eval", demo_net, "--data", scans, "--json"))
    assert shared == neurodet.evaluate(demo_net, scans).to_json()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_learns_on_cuda(scans, tmp_path, monkeypatch):
    def step(trainer, *batch):
        devices.update(parameter.device.type for parameter in trainer.detector.parameters())
        return sound(trainer, *batch)

    sound, devices = Trainer.step, set()
    monkeypatch.setattr(Trainer, "step", step)
    neurodet.train(scans, tmp_path, epochs=20, **SMALL)
    first, *_, last = (float(row["box"]) for row in history(tmp_path))
    assert devices == {"cuda"} and last < 0.8 * first
    assert not any(tensor.is_cuda for tensor in weights(tmp_path / "last.pt").values())
