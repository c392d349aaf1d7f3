"""Run an exported network on Loihi 2. This has never run on a chip: see docs/lava.md."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import neurodet
from neurodet.backends.lava.compat import require_loihi
from neurodet.cli.printing import detections, fail_on
from neurodet.targets.netx.offload import offloaded
from neurodet.tasks.load import spiking


def main(
    file: Path,
    images: Annotated[list[Path] | None, typer.Argument()] = None,
    host_layers: Annotated[int, typer.Option(help="The first layers to run on the host.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check and size it.")] = False,
) -> None:
    """Check FILE against the chip, estimate its size, and detect objects in IMAGES on it."""
    model = spiking(file)
    layers = offloaded(model.file.form.layers, host_layers)
    chip = neurodet.inspect(model)["loihi"]
    size = chip["with_host_layers"][host_layers]
    print(f"{sum(layer.has_neurons for layer in layers)} stock layers, reading {layers[0].node}")
    print(", ".join(f"{count:,} {what}" for what, count in size.items()))
    print(chip["note"])
    if not chip["fits"]:
        raise neurodet.NeurodetError(f"{file} may overflow a chip: export it with --target loihi")
    if dry_run:
        return
    require_loihi()
    if not images:
        raise neurodet.NeurodetError("name some images, or add --dry-run")
    with model:
        results = list(neurodet.run(model, images, backend="loihi", host_layers=host_layers))
    for result in results:
        detections(str(result.image), result.detections)
    fail_on(result.error for result in results)


if __name__ == "__main__":
    try:
        typer.run(main)
    except neurodet.NeurodetError as error:
        sys.exit(f"error: {error}")
