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
        Literal["qcfs", "leaky", "float"] | None,
        Option(
            help="Spike counts, leaky ReLU, or those of --init.  "
            "[default: qcfs, or float for weights with adds or groups]"
        ),
    ] = None,
    levels: Annotated[int | None, Option(help="L, the most spikes a frame.  [default: 4]")] = None,
    pool: o.Pool = None,
    size: o.Size = None,
    width: Annotated[float | None, Option(help="A factor on every layer's channels.")] = None,
    epochs: Annotated[int, Option(help="Passes over the data.")] = 100,
    batch: o.Batch = 16,
    rate: Annotated[float | None, Option(help="The learning rate.")] = None,
    sparsity: o.Sparsity = 0.0,
    augment: Annotated[
        Literal["scan", "photo", "none"] | None, Option(help="By default, guessed from the images.")
    ] = None,
    seed: o.Seed = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from last.pt in --out.")] = False,
    cfg: o.Cfg = None,
    names: o.Names = None,
    init_activation: o.Activation = None,
    force: o.Force = False,
) -> None:
    """Train a detector on labelled images."""
    best = neurodet.train(
        data,
        out,
        model=model,
        init=init,
        teacher=teacher,
        activation=activation,
        levels=levels,
        pool=pool,
        size=size,
        width=width,
        epochs=epochs,
        batch=batch,
        rate=rate,
        sparsity=sparsity,
        augment=augment,
        seed=seed,
        resume=resume,
        cfg=cfg,
        names=names,
        init_activation=init_activation,
        force=force,
    )
    say(f"Wrote {best}")


def convert(
    weights: Annotated[
        Path, Argument(help="An .onnx file, a YOLO .pt, Darknet .weights or a checkpoint.")
    ],
    data: o.Images,
    out: Annotated[Path, Option("--out", "-o", help="The checkpoint to write.")],
    keep: o.Keep = None,
    levels: Annotated[
        int | None, Option(help="Make a plain QCFS network with this L instead.")
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Of distillation.  [default: 0, or 40 with --levels]")
    ] = None,
    pool: o.Pool = None,
    size: o.Size = None,
    batch: o.Batch = 16,
    rate: Annotated[float | None, Option(help="The learning rate.")] = None,
    sparsity: o.Sparsity = 0.0,
    seed: o.Seed = 0,
    cfg: o.Cfg = None,
    names: o.Names = None,
    activation: o.Activation = None,
    pixels: o.Pixels = None,
    force: o.ForceResult = False,
) -> None:
    """Turn a float detector into a spiking one."""
    written = neurodet.convert(
        weights,
        data,
        out,
        keep=keep,
        levels=levels,
        epochs=epochs,
        pool=pool,
        size=size,
        batch=batch,
        rate=rate,
        sparsity=sparsity,
        seed=seed,
        cfg=cfg,
        names=names,
        activation=activation,
        pixels=pixels,
        force=force,
    )
    say(f"Wrote {written}")


def export(
    checkpoint: Annotated[Path, Argument(help="Spiking weights, or float ones with --data.")],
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
    keep: o.Keep = None,
    levels: Annotated[
        int | None, Option(help="Make float weights a plain network with this L.")
    ] = None,
    cfg: o.Cfg = None,
    names: o.Names = None,
    activation: o.Activation = None,
    pixels: o.Pixels = None,
    force: o.ForceResult = False,
) -> None:
    """Quantize a checkpoint and write it as a NetX file."""
    result = neurodet.export(
        checkpoint,
        out,
        size=size,
        target=target,
        data=data,
        keep=keep,
        levels=levels,
        cfg=cfg,
        names=names,
        activation=activation,
        pixels=pixels,
        force=force,
    )
    say(f"Wrote {result.path} (L={result.levels}, for {target})")
    if result.lacks_layers:
        say(f"It has no stock layers for NetX or a chip, because {result.lacks_layers}.")
    errors = ", ".join(f"{error:.1%} for {name}" for name, error in result.errors.items())
    say(f"Rounding changes the worst layer's weights by {errors}")
    if result.basis:
        say(f"{result.measure} against {result.basis}")
    elif target == "loihi":
        say("Add --data to measure what that costs in mAP")
    for name, score in result.scores.items():
        say(f"  {f'integers for {name}' if name in result.errors else name:20}{score:.3f}")
