"""From a checkpoint to a `.net` file, with what that cost."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from neurodet.backends.model import SpikingModel
from neurodet.data.dataset import Dataset
from neurodet.data.discover import open_dataset, open_images
from neurodet.detection.model import Model
from neurodet.errors import NeurodetError
from neurodet.files import check_output
from neurodet.models.loading import load_detector
from neurodet.models.runner import FloatModel
from neurodet.netx.file import NetFile
from neurodet.quantization.quantize import quantize

FOLDER = Path("netx_exports")
CALIBRATION_LEVELS = 16
SCORED_IMAGES = 600


@dataclass(frozen=True)
class Export:
    path: Path
    levels: int
    errors: dict[str, float]
    """For the chosen target and for cpu: how much rounding changed the worst layer's weights."""
    scores: dict[str, float]
    """With `data`: the mAP@.5 of the checkpoint, and of the integer network for those targets."""
    basis: str
    """What the scores were measured against."""


def export(
    checkpoint: str | Path,
    out: str | Path | None = None,
    *,
    size: int | None = None,
    target: str = "cpu",
    data: str | Path | None = None,
    levels: int | None = None,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
) -> Export:
    """Write the integer network. A float checkpoint is first calibrated on `data`, at `levels`."""
    checkpoint = Path(checkpoint)
    path = Path(out) if out else FOLDER / f"{checkpoint.stem}.net"
    check_output(path, checkpoint)
    detector = original = load_detector(checkpoint, cfg, names, size)
    if detector.levels is None:
        if data is None:
            source, qcfs = map(shlex.quote, (str(checkpoint), f"{checkpoint.stem}-qcfs.pt"))
            raise NeurodetError(
                f"{checkpoint} is a float detector; first run: "
                f"neurodet convert {source} --data IMAGES -o {qcfs}"
            )
        from neurodet.training.calibration import calibrate, sample_pixels

        pixels = sample_pixels(open_images(data), detector.blueprint)
        detector = calibrate(detector, pixels, CALIBRATION_LEVELS if levels is None else levels)
    elif levels not in (None, detector.levels):
        raise NeurodetError(f"{checkpoint} has {detector.levels} levels; `convert` can change that")

    results = {name: quantize(detector, name) for name in dict.fromkeys((target, "cpu"))}
    models: dict[str, Model] = {"checkpoint": FloatModel(original)}
    models |= {name: SpikingModel(network) for name, (network, _) in results.items()}
    scores, basis = _scores(models, data) if data else ({}, "")
    NetFile.of(results[target][0], path).save()
    errors = {
        name: max(loss.error for loss in losses.values()) for name, (_, losses) in results.items()
    }
    return Export(path, results[target][0].levels, errors, scores, basis)


def _scores(models: dict[str, Model], data: str | Path) -> tuple[dict[str, float], str]:
    from neurodet.detection.evaluation import evaluate, labelled_by

    reference = models["checkpoint"]
    dataset: Dataset
    try:
        dataset = open_dataset(data, "val").renumbered(reference.classes).subset(SCORED_IMAGES)
        basis = f"the labels of {len(dataset)} validation images"
    except NeurodetError:
        dataset = labelled_by(reference, open_images(data).subset(SCORED_IMAGES))
        basis = f"the checkpoint's own detections on {len(dataset)} images"
    if not dataset.labelled:
        return {}, "nothing: the data has no labels, and the checkpoint detects nothing in it"
    return {name: evaluate(model, dataset).map50 for name, model in models.items()}, basis
