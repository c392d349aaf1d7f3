"""From a checkpoint to a `.net` file, with what that cost."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from neurodet.arguments import public
from neurodet.backends.model import SpikingModel
from neurodet.conversion.calibration import calibrate, sample_pixels
from neurodet.conversion.quantize import quantize
from neurodet.data.splits import conversion_splits, scoring_splits
from neurodet.detection.checking import Check, check_result, refuse_blank
from neurodet.detection.model import Model
from neurodet.errors import NeurodetError
from neurodet.files import Output, claim
from neurodet.graph.blueprint import FloatActivation
from neurodet.importers.loading import load_detector, note_far_size
from neurodet.integer.file import NETWORK
from neurodet.nn.model import TorchModel
from neurodet.targets.netx.file import NetxFile
from neurodet.targets.netx.target import CPU, target_named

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


@public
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
    activation: FloatActivation | None = None,
    force: bool = False,
) -> Export:
    """Write the integer network. A float checkpoint is first calibrated on `data`, at `levels`.

    With `data`, a network that has lost nearly all its accuracy is refused, unless `force` is set.
    """
    checkpoint, chosen = Path(checkpoint), target_named(target)
    output = network_output(out, checkpoint, force)
    claim([output], [checkpoint, data, cfg, names])
    detector = original = load_detector(checkpoint, cfg, names, size, activation)
    open_splits = scoring_splits if detector.levels else conversion_splits
    splits = open_splits(data) if data else None
    if detector.levels is None:
        if splits is None:
            source, qcfs = map(shlex.quote, (str(checkpoint), f"{checkpoint.stem}-qcfs.pt"))
            raise NeurodetError(
                f"{checkpoint} is a float detector; first run: "
                f"neurodet convert {source} --data IMAGES -o {qcfs}"
            )
        if not force:
            refuse_blank(splits.training)
        pixels = sample_pixels(splits.training, detector.blueprint)
        detector = calibrate(detector, pixels, CALIBRATION_LEVELS if levels is None else levels)
    elif levels not in (None, detector.levels):
        raise NeurodetError(f"{checkpoint} has {detector.levels} levels; `convert` can change that")

    results = {each.name: quantize(detector, each) for each in dict.fromkeys((chosen, CPU))}
    check = Check({}, "")
    if splits:
        models: dict[str, Model] = dict(TorchModel(original).stages("checkpoint"))
        models |= {name: SpikingModel(network) for name, (network, _) in results.items()}
        check = check_result(models, target, splits, SCORED_IMAGES, force)
    else:
        note_far_size(original, checkpoint, "add --data to check")
    output.write(NetxFile.of(results[target][0], output.path, chosen, output.stamp).content)
    errors = {
        name: max(loss.error for loss in losses.values()) for name, (_, losses) in results.items()
    }
    return Export(output.path, results[target][0].levels, errors, check.scores, check.basis)


def network_output(out: str | Path | None, checkpoint: Path, force: bool) -> Output:
    path = Path(out) if out else FOLDER / f"{checkpoint.stem}.net"
    return Output(path, NETWORK, force, (checkpoint,), named_by_user=bool(out))
