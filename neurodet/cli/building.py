"""The commands that make models: train, convert and export."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import neurodet
from neurodet.cli import options as o
from neurodet.cli.printing import say


def train(
    data: o.Data,
    out: Annotated[Path, Option(help="The folder for checkpoints and curves.")],
    model: Annotated[
        Literal["yolo-lite", "yolov7-tiny"] | None, Option(help="The architecture.")
    ] = None,
    init: Annotated[Path | None, Option(help="Weights to start from.")] = None,
    teacher: Annotated[
        Path | None, Option(help="The float detector that --init came from.")
    ] = None,
    activation: Annotated[
        Literal["qcfs", "leaky"], Option(help="Spike counts, or floats.")
    ] = "qcfs",
    levels: Annotated[int | None, Option(help="L, the most spikes a frame.  [default: 4]")] = None,
    pool: o.Pool = None,
    size: o.Size = None,
    width: Annotated[float | None, Option(help="A factor on every layer's channels.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data.  [default: 100]")] = None,
    batch: o.Batch = None,
    rate: o.Rate = None,
    sparsity: o.Sparsity = None,
    augment: Annotated[
        Literal["scan", "photo", "none"] | None, Option(help="By default, guessed from the images.")
    ] = None,
    seed: o.Seed = None,
    resume: Annotated[bool, Option("--resume", help="Go on from last.pt in --out.")] = False,
    cfg: o.Cfg = None,
    names: o.Names = None,
    init_activation: o.Activation = None,
    force: o.Force = False,
) -> None:
    """Train a detector on labelled images."""
    say(f"Wrote {neurodet.train(**o.given(**locals()))}")


def convert(
    weights: Annotated[Path, Argument(help="A checkpoint, a YOLOv7 .pt or Darknet .weights.")],
    data: o.Images,
    out: Annotated[Path, Option("--out", "-o", help="The checkpoint to write.")],
    levels: Annotated[int | None, Option(help="L, the most spikes a frame.  [default: 8]")] = None,
    epochs: Annotated[
        int | None, Option(help="Of distillation; 0 only calibrates.  [default: 40]")
    ] = None,
    pool: o.Pool = None,
    size: o.Size = None,
    batch: o.Batch = None,
    rate: o.Rate = None,
    sparsity: o.Sparsity = None,
    seed: o.Seed = None,
    cfg: o.Cfg = None,
    names: o.Names = None,
    activation: o.Activation = None,
    force: o.ForceResult = False,
) -> None:
    """Turn a float detector into a QCFS one."""
    say(f"Wrote {neurodet.convert(**o.given(**locals()))}")


def export(
    checkpoint: Annotated[Path, Argument(help="QCFS weights, or float ones with --data.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="[default: netx_exports/<stem>.net]")
    ] = None,
    size: o.Size = None,
    target: Annotated[
        Literal["cpu", "loihi"], Option(help="Whose integer widths to keep to.")
    ] = "cpu",
    data: Annotated[
        Path | None, Option(help="Images to measure the cost on, and to calibrate on.")
    ] = None,
    levels: Annotated[int | None, Option(help="L for float weights.  [default: 16]")] = None,
    cfg: o.Cfg = None,
    names: o.Names = None,
    activation: o.Activation = None,
    force: o.ForceResult = False,
) -> None:
    """Quantize a checkpoint and write it as a NetX file."""
    result = neurodet.export(**o.given(**locals()))
    say(f"Wrote {result.path} (L={result.levels}, for {target})")
    errors = ", ".join(f"{error:.1%} for {name}" for name, error in result.errors.items())
    say(f"Rounding changes the worst layer's weights by {errors}")
    if result.basis:
        say(f"mAP@.5 against {result.basis}")
    elif target == "loihi":
        say("Add --data to measure what that costs in mAP")
    for name, score in result.scores.items():
        say(f"  {f'integers for {name}' if name in result.errors else name:20}{score:.3f}")
