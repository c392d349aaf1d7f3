"""From a float detector to one that spikes: calibration, and then perhaps distillation."""

import hashlib
from pathlib import Path

import torch

from neurodet.arguments import TorchModule, public
from neurodet.backends.activity import spikes_per_mac
from neurodet.backends.model import SpikingModel
from neurodet.conversion.calibration import Goal, calibrate, sample_pixels
from neurodet.conversion.quantize import quantize
from neurodet.data.dataset import Dataset, Sample
from neurodet.data.splits import conversion_splits
from neurodet.detection.checking import check_result, refuse_blank
from neurodet.errors import NeurodetError, reading
from neurodet.files import Kind, Output, claim
from neurodet.graph import stored
from neurodet.graph.blueprint import FloatActivation, Pixels
from neurodet.graph.nodes import Pooling
from neurodet.graph.size import SizeLike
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
PLAIN_EPOCHS = 40
PLAIN_RATE, STAIRCASE_RATE = 0.005, 0.0005
MAKER = "neurodet convert"
CONVERSION = Kind(
    "a checkpoint that `convert` wrote", (MAKER.encode(), b"data.pkl"), (".pt", ".pth", ".ckpt")
)
SCORED_PIXELS = 600 * 224 * 224
"""How much to check the result on: 600 images at 224, or 73 at 640."""
COUNTED_IMAGES = 16


@public
def convert(
    weights: str | Path | TorchModule,
    data: str | Path,
    out: str | Path,
    *,
    keep: float | None = None,
    levels: int | None = None,
    epochs: int | None = None,
    pool: Pooling | None = None,
    size: SizeLike | None = None,
    batch: int = 16,
    rate: float | None = None,
    sparsity: float = 0.0,
    seed: int = 0,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    activation: FloatActivation | None = None,
    pixels: Pixels | None = None,
    force: bool = False,
) -> Path:
    """Write a spiking checkpoint that follows `weights` on the training images of `data`.

    It is the sparsest that should keep `keep` of the float mAP, by default 0.99, and is trained
    only if given `epochs`. With `levels` it is a plain QCFS one, by default trained for 40 epochs.
    Labels are not needed. A run that was stopped goes on when it is called again in the same way.
    A result that has lost nearly all its accuracy is refused, unless `force` is set.
    """
    goal, out = Goal.of(keep, levels, pool), Path(out)
    usual_epochs, usual_rate = (PLAIN_EPOCHS, PLAIN_RATE) if levels else (0, STAIRCASE_RATE)
    epochs, rate = usual_epochs if epochs is None else epochs, usual_rate if rate is None else rate
    recipe = Recipe(epochs, rate, batch, sparsity, seed)
    if sparsity and not (epochs or levels):
        raise NeurodetError("--sparsity is a penalty in training: add --epochs, or lower --keep")
    output = Output(out, CONVERSION, force)
    claim([output], [weights if isinstance(weights, str | Path) else None, data, cfg, names])
    teacher = load_detector(weights, cfg, names, size, activation, pixels)
    splits = conversion_splits(data)
    if not force:
        refuse_blank(splits.training)
    frames = sample_pixels(splits.training, teacher.blueprint)
    student, partial = calibrate(teacher, frames, goal), None
    if epochs:
        job = _fingerprint(teacher, splits.training, goal, recipe)
        partial = out.with_name(f"{out.stem[:50]}.{job}.partial.pt")
        student = _distilled(teacher, student, splits.training, recipe, partial)
    if leading():
        result = SpikingModel(quantize(student, strict=False)[0])
        models = {**TorchModel(teacher).stages("the source"), "the result": result}
        most = min(600, max(32, SCORED_PIXELS // teacher.blueprint.size.pixels))
        check = check_result(models, "the result", splits, most, force)
        note(f"{check}{check.kept('the source', 'the result')}")
        note(_cost(result, frames))
        output.write(checkpoint.encode(student, extra={"maker": MAKER}))
        if partial:
            partial.unlink(missing_ok=True)
    return out


def _cost(model: SpikingModel, pixels: torch.Tensor) -> str:
    frames = pixels[:: max(1, len(pixels) // COUNTED_IMAGES)].permute(0, 2, 3, 1).numpy()
    code = model.network.default_code
    return (
        f"It costs {spikes_per_mac(model, frames):.2f} spikes at a synapse for each dense "
        f"multiply-accumulate, in {code.name} with {code.steps} steps a frame"
    )


def _fingerprint(teacher: Detector, images: Dataset, *settings: object) -> str:
    """A name that changes with the weights, images or settings, so that no other job is resumed."""
    digest = hashlib.sha256(repr((stored.describe(teacher.blueprint), images, settings)).encode())
    for tensor in teacher.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    for file in images.images:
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
