"""From a checkpoint to a `.net` file, with what that cost."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from neurodet.arguments import TorchModule, public
from neurodet.backends.model import SpikingModel
from neurodet.conversion.calibration import Goal, calibrate, sample_pixels
from neurodet.conversion.quantize import quantize
from neurodet.data.splits import conversion_splits, scoring_splits
from neurodet.detection.checking import Check, check_result, refuse_blank
from neurodet.detection.model import Model
from neurodet.errors import NeurodetError
from neurodet.files import Output, claim
from neurodet.graph.blueprint import FloatActivation, Pixels
from neurodet.graph.size import SizeLike
from neurodet.importers.loading import load_detector, name_of, note_far_size
from neurodet.integer.file import NETWORK
from neurodet.nn.model import TorchModel
from neurodet.targets.netx.file import NetxFile
from neurodet.targets.netx.target import CPU, target_named

FOLDER = Path("netx_exports")
CHIP_LEVELS = 16
"""What float weights get for a chip, which needs a plain network."""
SCORED_IMAGES, SCORED_PIXELS = 600, 600 * 320 * 320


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
    measure: str
    lacks_layers: str | None
    """Why the file has no stock NetX layers, if it has none."""


@public
def export(
    checkpoint: str | Path | TorchModule,
    out: str | Path | None = None,
    *,
    size: SizeLike | None = None,
    target: str = "cpu",
    data: str | Path | None = None,
    keep: float | None = None,
    levels: int | None = None,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    activation: FloatActivation | None = None,
    pixels: Pixels | None = None,
    force: bool = False,
) -> Export:
    """Write the integer network. Float weights are first calibrated on `data`, as `convert` does.

    With `data`, a network that has lost nearly all its accuracy is refused, unless `force` is set.
    """
    source, chosen, goal = checkpoint, target_named(target), Goal.of(keep, levels)
    if chosen != CPU and not (keep or levels):
        goal = Goal(levels=CHIP_LEVELS)
    checkpoint = name_of(source)
    output = network_output(out, checkpoint, force)
    claim([output], [checkpoint, data, cfg, names])
    detector = original = load_detector(source, cfg, names, size, activation, pixels)
    open_splits = scoring_splits if detector.levels else conversion_splits
    splits = open_splits(data) if data else None
    if detector.levels is None:
        if splits is None:
            raise NeurodetError(
                f"{checkpoint} is a float detector, so it needs some images to calibrate on: add "
                "--data, or first run: "
                f"neurodet convert {shlex.quote(str(checkpoint))} --data IMAGES -o spiking.pt"
            )
        if not force:
            refuse_blank(splits.training)
        detector = calibrate(detector, sample_pixels(splits.training, detector.blueprint), goal)
    elif keep or levels not in (None, detector.levels):
        raise NeurodetError(f"{checkpoint} has {detector.levels} levels; `convert` can change that")

    results = {each.name: quantize(detector, each) for each in dict.fromkeys((chosen, CPU))}
    check = Check({}, "")
    if splits:
        models: dict[str, Model] = dict(TorchModel(original).stages("checkpoint"))
        models |= {name: SpikingModel(network) for name, (network, _) in results.items()}
        check = check_result(
            models,
            target,
            splits,
            min(SCORED_IMAGES, SCORED_PIXELS // original.blueprint.size.pixels + 32),
            force,
        )
    else:
        note_far_size(original, checkpoint, "add --data to check")
    file = NetxFile.of(results[target][0], output.path, chosen, output.stamp)
    output.write(file.content)
    errors = {
        name: max(loss.error for loss in losses.values()) for name, (_, losses) in results.items()
    }
    return Export(
        output.path,
        results[target][0].levels,
        errors,
        check.scores,
        check.basis,
        check.measure,
        file.lacks_layers,
    )


def network_output(out: str | Path | None, checkpoint: Path, force: bool) -> Output:
    path = Path(out) if out else FOLDER / f"{checkpoint.stem}.net"
    return Output(path, NETWORK, force, (checkpoint,), named_by_user=bool(out))
