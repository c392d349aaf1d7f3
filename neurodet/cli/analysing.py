"""The commands that examine a model: verify, energy, inspect, report and demo."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import neurodet
from neurodet.cli import options as o
from neurodet.cli.printing import detections, energy_summary, fail_on, say, say_json, table


def verify(
    file: o.NetFile,
    images: Annotated[list[Path] | None, Argument(help="By default, generated ones.")] = None,
    against: Annotated[str | None, Option(help="Any of brian2,lava,netx.  [default: all]")] = None,
    every_neuron: Annotated[
        bool, Option("--every-neuron", help="Do not sample for Brian2.")
    ] = False,
    steps: o.Steps = None,
) -> None:
    """Compare every layer with Brian2, Lava and stock NetX."""
    result = neurodet.verify(file, images or (), against, every_neuron, steps)
    table(
        ["against", "schedule", "layer", "neurons", "spikes", "share", "differing"],
        [
            [r.against, r.schedule, r.layer, r.neurons, r.spikes, f"{r.share:.2%}", r.differing]
            for r in result.rows
            if r.against != "file"
        ],
        text_columns=3,
    )
    stored = [row for row in result.rows if row.against == "file"]
    values, wrong = sum(r.neurons for r in stored), sum(r.differing for r in stored)
    say()
    if values:
        say(f"Of {values:,} values in /layer, {wrong:,} disagree with /neurodet.")
    for line in result.notes:
        say(line)
    say(f"{result.differences:,} differences")
    if result.differences:
        say(f"First difference: {result.first_difference}")
        raise typer.Exit(1)


def energy(
    file: o.NetFile,
    data: o.Images,
    split: o.Split = "val",
    steps: Annotated[
        int | None, Option(help="Count the rate schedule at this T, on every image.")
    ] = None,
    costs: Annotated[Path | None, Option(help="Your own prices, as CSV, YAML or JSON.")] = None,
    json: o.Json = False,
) -> None:
    """Count spikes on a data set and model their energy."""
    result = neurodet.energy(file, data, split, steps, costs)
    summary = result.to_json()
    if json:
        say_json(summary)
    else:
        keys = ("name", "ann_macs", "synaptic_ops", "neuron_updates", "firing_rate", "sparsity")
        rows = [
            [layer[key] for key in keys]
            for layer in (*summary["layers"], summary | {"name": "total"})
        ]
        table(["layer", "dense MACs", "synaptic ops", "updates", "firing rate", "sparsity"], rows)
        first = f"The first layer also takes {summary['first_layer_macs']:,.0f} MACs."
        say(f"Per image, in {result.schedule}. {first}")
        if hosted := [layer["name"] for layer in summary["layers"] if not layer["spiking"]]:
            macs = summary["host_macs"]
            say(f"Not spiking: {', '.join(hosted)}, with {macs:,.0f} MACs on the host.")
        say()
        energy_summary(result)
    fail_on(result.unreadable)


def inspect(
    model: o.ModelFile,
    json: o.Json = False,
    cfg: o.Cfg = None,
    names: o.Names = None,
    size: o.Size = None,
    activation: o.Activation = None,
    pixels: o.Pixels = None,
) -> None:
    """Describe a model, and how an exported one fits Loihi 2."""
    found = neurodet.inspect(
        neurodet.load(model, cfg, names, size=size, activation=activation, pixels=pixels)
    )
    if json:
        say_json(found)
        return
    kind = f"L={found['levels']}" if found["plain"] else f"counts up to {found['levels']}"
    kind = kind if found["levels"] else "float"
    width, height = [found["size"]] * 2 if isinstance(found["size"], int) else found["size"]
    say(f"{model}: {kind}, {width}x{height} input ({found['resize']})")
    say(f"{found['weights']:,} weights, {found['macs']:,} multiply-accumulates")
    say(f"Classes: {', '.join(found['classes']) or 'none, because its head is not a known one'}")
    say()
    rows = [
        [row["name"], "x".join(map(str, row["shape"])), row["macs"] or ""]
        for row in found["layers"]
    ]
    if found.get("loihi"):
        _print_integers(found, rows)
        return
    table(["layer", "output", "MACs"], rows)
    if "schedules" in found:
        say()
        _print_schedules(found)
        say(f"It has no stock layers for NetX or a chip, because {found['lacks_layers']}.")


def _print_schedules(found: dict[str, Any], *more: list[Any]) -> None:
    timings = [[name, *timing.values()] for name, timing in found["schedules"].items()]
    table(["schedule", "steps a frame", "latency in steps"], [*timings, *more])


def _print_integers(found: dict[str, Any], rows: list[list[Any]]) -> None:
    chip, limits = found["loihi"], found["loihi"]["limits"]
    for row, layer in zip(rows, found["layers"], strict=True):
        row += [layer["ranges"].get(kind, "") for kind in limits]
        row += [
            "" if layer["fits_loihi"] else "too wide",
            *(layer[k] or "" for k in ("neurons", "synapses", "cores")),
        ]
    rows.append(["Loihi 2 limit", "", "", *limits.values(), "", "", "", ""])
    table(["layer", "output", "MACs", *limits, "", "neurons", "synapses", "cores"], rows)
    say()
    say(
        f"Exported for {found['target']}. "
        + (
            "It fits the chip's widths."
            if chip["fits"]
            else "Some ranges exceed the chip's widths: export with --target loihi."
        )
    )
    _print_schedules(found, ["stock NetX", 1, chip["latency"]])
    say()
    options = [[n, *option.values()] for n, option in enumerate(chip["with_host_layers"][:4])]
    table(["layers on the host", "neurons", "synapses", "cores", "chips"], options)
    say(chip["note"])


def report(
    file: o.NetFile,
    data: o.Images,
    out: Annotated[Path | None, Option("--out", "-o", help="[default: report.html]")] = None,
    split: o.Split = "val",
    force: o.Force = False,
) -> None:
    """Write an HTML page on accuracy, spikes and energy."""
    result = neurodet.report(file, data, out, split, force=force)
    say(f"Wrote {result.path}")
    fail_on([*result.energy.unreadable, *result.disagreements])


def demo(
    out: Annotated[Path, Option(help="The folder for all that it makes.")] = Path("runs/demo"),
    force: o.Force = False,
) -> None:
    """Try it all on a bundled detector and synthetic scans."""
    from neurodet.backends.lava.compat import INSTALL

    result = neurodet.demo(out, force=force)
    say()
    say(f"Synthetic scans, detected on the {result.backend} backend (see {result.pictures}):")
    for each in result.results:
        detections(each.image.name, each.detections)
    say()
    say("Spikes and heads against the native engine:")
    rows = [
        [row.backend, row.schedule, row.values, row.differing] for row in result.report.agreement
    ]
    table(["backend", "schedule", "values", "differing"], rows, text_columns=2)
    if result.backend != "lava":
        say(f"Lava is not installed; add it with: {INSTALL}")
    say()
    energy_summary(result.report.energy)
    say()
    say(f"Wrote {result.network} and {result.report.path}")
    fail_on(result.report.disagreements)
