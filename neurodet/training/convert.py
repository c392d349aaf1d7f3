"""From a float detector to QCFS: calibration, then distillation."""

import hashlib
from pathlib import Path

import torch

from neurodet.data.dataset import Dataset, Sample
from neurodet.data.discover import open_images
from neurodet.errors import reading
from neurodet.files import check_output
from neurodet.graph.nodes import Pooling
from neurodet.models import checkpoint
from neurodet.models.detector import Detector
from neurodet.models.loading import load_detector
from neurodet.progress import leading, note
from neurodet.training.augment import Augmenter, guess_style
from neurodet.training.batches import Batches
from neurodet.training.calibration import calibrate, sample_pixels
from neurodet.training.distillation import Distillation
from neurodet.training.loop import Recipe, Trainer
from neurodet.training.start import renormalize

LABEL_WEIGHT = 0.25


def convert(
    weights: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    levels: int = 8,
    epochs: int = 40,
    pool: Pooling | None = None,
    size: int | None = None,
    batch: int = 16,
    rate: float = 0.005,
    sparsity: float = 0.0,
    seed: int = 0,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
) -> Path:
    """Write a QCFS checkpoint that follows `weights` on the training images of `data`.

    With 0 epochs it is only calibrated. Labels are used if there are some of the model's classes.
    A run that was stopped goes on from its last epoch when it is called again in the same way.
    """
    out, recipe = Path(out), Recipe(epochs, rate, batch, sparsity, seed)
    check_output(out, Path(weights))
    teacher, images = load_detector(weights, cfg, names, size), open_images(data)
    student = calibrate(teacher, sample_pixels(images, teacher.blueprint), levels, pool)
    partial = None
    if epochs:
        files = [Path(weights), *(sample.image for sample in images.samples)]
        job = _fingerprint(files, images, student.blueprint, levels, recipe)
        partial = out.with_suffix(f".{job}.partial.pt")
        student = _distilled(teacher, student, images, recipe, partial)
    if leading():
        checkpoint.save(student, out)
        if partial:
            partial.unlink(missing_ok=True)
    return out


def _fingerprint(files: list[Path], *settings: object) -> str:
    """A name that changes with any of the files or settings, so that no other job is resumed."""
    digest = hashlib.sha256(repr(settings).encode())
    for file in files:
        with reading(file, "file"):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def _distilled(
    teacher: Detector, student: Detector, images: Dataset, recipe: Recipe, partial: Path
) -> Detector:
    classes = teacher.blueprint.classes
    labelled = images.labelled and not images.unknown_classes(classes)
    bare = Dataset(classes, tuple(Sample(sample.image) for sample in images.samples))
    images = images.renumbered(classes) if labelled else bare
    note(f"Distilling on {len(images)} images, {'with' if labelled else 'without'} labels")
    augmenter = Augmenter(images, student.blueprint, guess_style(images))
    renormalize(student, Batches(augmenter, 32, recipe.seed)[0][0])
    trainer = Trainer(
        student, augmenter, Distillation(teacher, student, LABEL_WEIGHT * labelled), recipe
    )
    if partial.exists():
        with reading(partial, "unfinished conversion"):
            trainer.load_state_dict(torch.load(partial, "cpu", weights_only=True)["trainer"])
        note(f"Going on after epoch {trainer.epoch}, from {partial}")
    for means in trainer.epochs():
        losses = "  ".join(f"{name} {value:.3g}" for name, value in means.items())
        note(f"epoch {trainer.epoch}/{recipe.epochs}  {losses}")
        if leading():
            checkpoint.save(trainer.average, partial, trainer=trainer.state_dict())
    return trainer.average
