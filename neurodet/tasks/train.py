"""Training a detector on labelled data."""

import hashlib
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from neurodet import limits
from neurodet.arguments import public
from neurodet.conversion.calibration import Goal, calibrate, sample_pixels
from neurodet.data.dataset import Dataset
from neurodet.data.splits import training_splits
from neurodet.errors import NeurodetError
from neurodet.graph.architectures import ARCHITECTURES
from neurodet.graph.blueprint import FloatActivation
from neurodet.graph.formula import LINEAR
from neurodet.graph.nodes import Activation, Conv, Pooling
from neurodet.graph.size import Size, SizeLike
from neurodet.importers.loading import load_detector
from neurodet.nn import checkpoint
from neurodet.nn.detector import Detector
from neurodet.progress import note
from neurodet.text import count, some
from neurodet.training import folder, start
from neurodet.training.augment import Augmenter, Style, guess_style
from neurodet.training.batches import Batches
from neurodet.training.box_sizes import sample_sizes
from neurodet.training.distillation import Distillation
from neurodet.training.loop import Objective, Recipe, Trainer

CHOOSE = f"choose a model, {' or '.join(ARCHITECTURES)}, or weights to start from"
RATE, TUNING_RATE, FLOAT_TUNING_RATE = 0.025, 0.012, 0.004
FIRST_CEILING = 2.4
"""The λ that best fits the positive half of a batch norm's first output, at L = 4."""


@public
def train(
    data: str | Path,
    out: str | Path,
    *,
    model: str | None = None,
    init: str | Path | None = None,
    teacher: str | Path | None = None,
    activation: Literal["qcfs", "leaky", "float"] | None = None,
    levels: int | None = None,
    pool: Pooling | None = None,
    size: SizeLike | None = None,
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
    init_activation: FloatActivation | None = None,
    force: bool = False,
) -> Path:
    """Train `model` from random weights, or go on from `init`, and return `out/best.pt`.

    `levels`, `pool` and `size` default to those of `init`, or else to 4, max and 224.
    `activation` is QCFS, except that an `init` with adds or other newer layers keeps its float
    activations unless `levels` or `sparsity` is given.
    `sparsity` weighs the penalty on synaptic operations. `teacher` is the float detector that
    `init` came from, to be followed as well as the labels. Data without a validation split has
    one held out.
    """
    limits.check("the number of epochs", epochs, 100_000)
    if sparsity and activation not in ("qcfs", None):
        raise NeurodetError("sparsity is a penalty on spikes, so it needs the QCFS activation")
    if model not in (None, *ARCHITECTURES) or not (model or init or resume):
        raise NeurodetError(CHOOSE)
    out = Path(out)
    Recipe(
        epochs, RATE if rate is None else rate, batch, sparsity, seed
    )  # a check, before any work
    load = partial(load_detector, cfg=cfg, names=names, activation=init_activation)
    with folder.claimed(out, [data, init, teacher, cfg, names], resume, force) as saved:
        training, validation = training_splits(data)
        _check_images(training, validation)
        style = augment or guess_style(training)
        torch.manual_seed(seed)
        trained = checkpoint.unpack(saved) if saved else load(init, size=size) if init else None
        if activation is None:
            spikes = levels or sparsity or not trained or trained.levels or _is_classic(trained)
            activation = "qcfs" if spikes else "float"
        if rate is None:
            rate = RATE if not init else TUNING_RATE if activation != "float" else FLOAT_TUNING_RATE
        recipe = Recipe(epochs, rate, batch, sparsity, seed)
        settings = _origin(init) | asdict(recipe)
        settings |= {"activation": activation, "levels": levels, "pool": pool}
        settings |= {
            "size": size and Size.of(size).plain,
            "width": width,
            "augment": style,
            "images": len(training),
        }
        settings |= {"teacher": teacher is not None, "data": _digest(training, validation)}

        if saved and trained:
            folder.check_same_run(saved, settings, out)
            _check_model(model, detector := trained)
        else:
            detector = _first_weights(training, style, model, trained, size, width)
            if activation == "qcfs":
                detector = _spiking(detector, training, levels, pool, trained=init is not None)
            else:
                (start.use_leaky if activation == "leaky" else start.use_floats)(detector)
            if pool:
                detector.use_pooling(pool)
        blueprint = detector.blueprint
        validation = validation.renumbered(blueprint.classes)
        augmenter = Augmenter(training.renumbered(blueprint.classes), blueprint, style)
        if init and not saved:
            start.renormalize(detector, Batches(augmenter, 32, seed)[0][0])

        guide = load(teacher, size=blueprint.size) if teacher else None
        trainer = Trainer(detector, augmenter, _objective(detector, guide), recipe)
        if saved:
            trainer.load_state_dict(saved["trainer"])
        device = trainer.cluster.device
        note(f"Training on {len(training)} images ({style} augmentation) on {device}")
        folder.run(trainer, validation, out, saved["history"] if saved else [], settings)
    return out / "best.pt"


def _is_classic(detector: Detector) -> bool:
    """Whether it has only layers like YOLOv7-tiny's, which few levels suit."""
    graph = detector.graph
    linear = any(activation.formula == LINEAR for activation in graph.all(Activation))
    return not linear and all(isinstance(n, Conv) and n.groups == 1 for n in graph.weighted)


def _check_images(*splits: Dataset) -> None:
    """A missing image would otherwise stop the run when its turn comes."""
    if missing := [image for split in splits for image in split.images if not image.is_file()]:
        raise NeurodetError(f"cannot find {count(len(missing), 'image')}: {some(missing)}")


def _origin(init: str | Path | None) -> dict[str, Any]:
    """What tells whether a resumed run has the same `init`. The file need no longer exist."""
    if init is None:
        return {"init": None}
    if not Path(init).is_file():
        return {}
    return {"init": f"weights {hashlib.sha256(Path(init).read_bytes()).hexdigest()[:8]}"}


def _digest(*splits: Dataset) -> str:
    """What tells whether a resumed run has the same images on each side, wherever they lie."""
    names = [sorted(image.name for image in split.images) for split in splits]
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:12]


def _check_model(model: str | None, detector: Detector) -> None:
    if (
        model
        and ARCHITECTURES[model](["any"]).head_format.name != detector.blueprint.head_format.name
    ):
        raise NeurodetError(f"the weights to go on from are not a {model} detector")


def _objective(detector: Detector, guide: Detector | None) -> Objective:
    blueprint = detector.blueprint
    if guide is None:
        return lambda forward, _, objects: blueprint.head_format.loss(
            forward(None), objects, blueprint.size.width
        )
    ours, theirs = (
        (d.graph.weighted, d.blueprint.head_format, d.blueprint.classes) for d in (detector, guide)
    )
    if ours != theirs:
        raise NeurodetError(
            "the teacher cannot teach a detector with other layers, anchors or classes"
        )
    return Distillation(guide, detector, labels=1.0)


def _first_weights(
    training: Dataset,
    style: Style,
    model: str | None,
    init: Detector | None,
    size: SizeLike | None,
    width: float | None,
) -> Detector:
    if not (model or init):
        raise NeurodetError(CHOOSE)
    if width is not None and (init or not 0 < width <= 4):
        raise NeurodetError(
            "the width must be above 0 and at most 4, and cannot change with --init"
        )
    if not init:
        side = 224 if size is None else size
        detector = start.fresh(ARCHITECTURES[str(model)](training.classes, side, width or 1))
    else:
        detector = init
        detector.blueprint.head_format.check_detects()
        _check_model(model, detector)
        if not training.unknown_classes(detector.blueprint.classes):
            return detector
        detector = start.with_new_heads(detector, training.classes)
    sizes = sample_sizes(Augmenter(training, detector.blueprint, style))
    if len(sizes):
        fitted = detector.blueprint.head_format.fitted(sizes)
        detector.blueprint = replace(detector.blueprint, head_format=fitted)
    return detector


def _spiking(
    detector: Detector, training: Dataset, levels: int | None, pool: Pooling | None, trained: bool
) -> Detector:
    own = detector.levels if detector.graph.is_plain else None
    levels = (own or 4) if levels is None else levels
    limits.check("the number of levels", levels, limits.LEVELS)
    if trained and levels != own:
        return calibrate(
            detector, sample_pixels(training, detector.blueprint), Goal(levels=levels, pool=pool)
        )
    if not trained:
        detector.blueprint = detector.blueprint.spiking(levels)
        for layer in detector.hidden:
            layer.set_ceiling(torch.tensor(FIRST_CEILING))
    return detector
