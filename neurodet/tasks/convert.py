"""From a float detector to QCFS: calibration, then distillation."""

import hashlib
from pathlib import Path

from neurodet.arguments import public
from neurodet.conversion.calibration import calibrate, sample_pixels
from neurodet.data.dataset import Dataset, Sample
from neurodet.data.splits import conversion_splits
from neurodet.detection.checking import check_result, refuse_blank
from neurodet.errors import reading
from neurodet.files import Kind, Output, claim
from neurodet.graph import stored
from neurodet.graph.blueprint import FloatActivation
from neurodet.graph.nodes import Pooling
from neurodet.importers.loading import load_detector
from neurodet.nn import checkpoint
from neurodet.nn.detector import Detector
from neurodet.nn.model import TorchModel
from neurodet.progress import leading, note
from neurodet.training.augment import Augmenter, guess_style
from neurodet.training.batches import Batches
from neurodet.training.distillation import Distillation
from neurodet.training.loop import Recipe, Trainer
from neurodet.training.start import renormalize

LABEL_WEIGHT = 0.25
MAKER = "neurodet convert"
CONVERSION = Kind(
    "a checkpoint that `convert` wrote", (MAKER.encode(), b"data.pkl"), (".pt", ".pth", ".ckpt")
)
SCORED_PIXELS = 600 * 224 * 224
"""How much to check the result on: 600 images at 224, or 73 at 640."""


@public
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
    activation: FloatActivation | None = None,
    force: bool = False,
) -> Path:
    """Write a QCFS checkpoint that follows `weights` on the training images of `data`.

    With 0 epochs it is only calibrated. Labels are used if there are some of the model's classes.
    A run that was stopped goes on from its last epoch when it is called again in the same way.
    A result that has lost nearly all its accuracy is refused, unless `force` is set.
    """
    out, recipe = Path(out), Recipe(epochs, rate, batch, sparsity, seed)
    output = Output(out, CONVERSION, force)
    claim([output], [weights, data, cfg, names])
    teacher, splits = load_detector(weights, cfg, names, size, activation), conversion_splits(data)
    images = splits.training
    if not force:
        refuse_blank(images)
    student = calibrate(teacher, sample_pixels(images, teacher.blueprint), levels, pool)
    partial = None
    if epochs:
        files = [Path(weights), *images.images]
        job = _fingerprint(
            files, images, stored.describe(student.blueprint), levels, recipe, activation
        )
        partial = out.with_name(f"{out.stem[:50]}.{job}.partial.pt")
        student = _distilled(teacher, student, images, recipe, partial)
    if leading():
        models = TorchModel(teacher).stages("the source") | {"the result": TorchModel(student)}
        most = min(600, max(32, SCORED_PIXELS // teacher.blueprint.size**2))
        note(str(check_result(models, "the result", splits, most, force)))
        output.write(checkpoint.encode(student, extra={"maker": MAKER}))
        if partial:
            partial.unlink(missing_ok=True)
    return out


def _fingerprint(files: list[Path], *settings: object) -> str:
    """A name that changes with any of the files or settings, so that no other job is resumed."""
    digest = hashlib.sha256(repr(tuple(filter(None, settings))).encode())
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
            trainer.load_state_dict(checkpoint.read_progress(partial)["trainer"])
        note(f"Going on after epoch {trainer.epoch}, from {partial}")
    for means in trainer.epochs():
        losses = "  ".join(f"{name} {value:.3g}" for name, value in means.items())
        note(f"epoch {trainer.epoch}/{recipe.epochs}  {losses}")
        if leading():
            checkpoint.save(trainer.average, partial, extra={"trainer": trainer.state_dict()})
    return trainer.average
