"""Training a detector on labelled data."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from neurodet import limits
from neurodet.data.dataset import Dataset
from neurodet.data.discover import open_dataset
from neurodet.errors import NeurodetError
from neurodet.graph.architectures import ARCHITECTURES
from neurodet.graph.nodes import Pooling
from neurodet.models import checkpoint
from neurodet.models.detector import Detector
from neurodet.models.loading import load_detector
from neurodet.progress import note
from neurodet.training import folder, start
from neurodet.training.anchors import fit_anchors
from neurodet.training.augment import Augmenter, Style, guess_style
from neurodet.training.batches import Batches
from neurodet.training.calibration import calibrate, sample_pixels
from neurodet.training.distillation import Distillation
from neurodet.training.loop import Objective, Recipe, Trainer
from neurodet.training.loss import detection_loss

RATE, TUNING_RATE = 0.025, 0.012
FIRST_CEILING = 2.4
"""The λ that best fits the positive half of a batch norm's first output, at L = 4."""


def train(
    data: str | Path,
    out: str | Path,
    *,
    model: str | None = None,
    init: str | Path | None = None,
    teacher: str | Path | None = None,
    activation: Literal["qcfs", "leaky"] = "qcfs",
    levels: int | None = None,
    pool: Pooling | None = None,
    size: int | None = None,
    width: float | None = None,
    epochs: int = 100,
    batch: int = 16,
    rate: float | None = None,
    sparsity: float = 0.0,
    augment: Style | None = None,
    seed: int = 0,
    resume: bool = False,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
) -> Path:
    """Train `model` from random weights, or go on from `init`, and return `out/best.pt`.

    `levels`, `pool` and `size` default to those of `init`, or else to 4, max and 224.
    `sparsity` weighs the penalty on synaptic operations. `teacher` is the float detector that
    `init` came from, to be followed as well as the labels.
    """
    limits.check("the number of epochs", epochs, 100_000)
    if sparsity and activation != "qcfs":
        raise NeurodetError("sparsity is a penalty on spikes, so it needs the QCFS activation")
    rate = (TUNING_RATE if init else RATE) if rate is None else rate
    out, recipe = Path(out), Recipe(epochs, rate, batch, sparsity, seed)
    training, validation = open_dataset(data, "train"), open_dataset(data, "val")
    style = augment or guess_style(training)
    settings = asdict(recipe) | {"activation": activation, "levels": levels, "pool": pool}
    settings |= {"size": size, "width": width, "augment": style, "images": len(training)}
    settings |= {"teacher": teacher is not None}

    torch.manual_seed(seed)
    saved = folder.saved_run(out / "last.pt", resume, settings)
    if saved:
        detector = checkpoint.unpack(saved)
    else:
        trained = load_detector(init, cfg, names, size) if init else None
        detector = _first_weights(training, style, model, trained, size, width)
        if activation == "qcfs":
            detector = _spiking(detector, training, levels, pool, trained=init is not None)
        else:
            start.set_float(detector, pool)
    blueprint = detector.blueprint
    validation = validation.renumbered(blueprint.classes)
    augmenter = Augmenter(training.renumbered(blueprint.classes), blueprint, style)
    if init and not saved:
        start.renormalize(detector, Batches(augmenter, 32, seed)[0][0])

    trainer = Trainer(detector, augmenter, _objective(detector, teacher), recipe)
    if saved:
        trainer.load_state_dict(saved["trainer"])
    note(f"Training on {len(training)} images ({style} augmentation) on {trainer.cluster.device}")
    folder.run(trainer, validation, out, saved["history"] if saved else [], settings)
    return out / "best.pt"


def _objective(detector: Detector, teacher: str | Path | None) -> Objective:
    blueprint = detector.blueprint
    if teacher is None:
        return lambda forward, _, objects: detection_loss(forward(None), objects, blueprint)
    guide = load_detector(teacher, size=blueprint.size)
    ours, theirs = (
        (d.graph.convs, d.blueprint.anchors, d.blueprint.classes) for d in (detector, guide)
    )
    if ours != theirs:
        raise NeurodetError(
            f"{teacher} cannot teach a detector with other layers, anchors or classes"
        )
    return Distillation(guide, detector, labels=1.0)


def _first_weights(
    training: Dataset,
    style: Style,
    model: str | None,
    init: Detector | None,
    size: int | None,
    width: float | None,
) -> Detector:
    if model is not None and model not in ARCHITECTURES or not (model or init):
        raise NeurodetError(
            f"choose a model, {' or '.join(ARCHITECTURES)}, or weights to start from"
        )
    if width is not None and (init or not 0 < width <= 4):
        raise NeurodetError(
            "the width must be above 0 and at most 4, and cannot change with --init"
        )
    if not init:
        detector = start.fresh(ARCHITECTURES[str(model)](training.classes, size or 224, width or 1))
    else:
        detector = init
        if model and ARCHITECTURES[model](["any"]).decoding != detector.blueprint.decoding:
            raise NeurodetError(f"the weights to start from are not a {model} detector")
        if not training.unknown_classes(detector.blueprint.classes):
            return detector
        detector = start.with_new_heads(detector, training.classes)
    batches = Batches(Augmenter(training, detector.blueprint, style), 16, seed=0)
    objects = np.vstack([batches[i][1] for i in range(40)])
    if len(objects):
        anchors = fit_anchors(objects[:, 4:] - objects[:, 2:4], detector.blueprint.anchors)
        detector.blueprint = replace(detector.blueprint, anchors=anchors)
    return detector


def _spiking(
    detector: Detector, training: Dataset, levels: int | None, pool: Pooling | None, trained: bool
) -> Detector:
    levels = (detector.levels or 4) if levels is None else levels
    limits.check("the number of levels", levels, limits.LEVELS)
    if trained and levels != detector.levels:
        return calibrate(detector, sample_pixels(training, detector.blueprint), levels, pool)
    if pool:
        start.set_pooling(detector, pool)
    if not trained:
        for layer in detector.hidden:
            layer.use_qcfs(levels, torch.tensor(FIRST_CEILING))
    return detector
