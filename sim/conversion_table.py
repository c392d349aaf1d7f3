"""What `convert` keeps of a float detector's mAP, and the spikes that it costs.

Each row is scored on the whole validation split, from the exported integer network. Results are
kept in OUT, so that a run can be resumed, and the curve shows all that are there.
"""

import json
from pathlib import Path

import typer
from common import print_table

import neurodet
from neurodet.analysis import plots
from neurodet.backends.activity import spikes_per_mac
from neurodet.data.discover import open_dataset
from neurodet.detection.sources import frames_of

COUNTED_IMAGES = 64


def remembered(path, measure):
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def main(
    weights: Path,
    data: Path,
    keep: str = "0.99",
    levels: str = "",
    epochs: int = 0,
    names: Path | None = None,
    out: Path = Path("runs/conversions"),
) -> None:
    """--keep and --levels are lists, with commas."""
    (folder := out / weights.stem).mkdir(parents=True, exist_ok=True)
    source = neurodet.load(weights, names=names)
    floating = remembered(folder / "float.json", lambda: neurodet.evaluate(source, data).map50)

    def measure(option, value):
        goal = {option: value, "epochs": epochs, "names": names, "force": True}
        converted = neurodet.convert(weights, data, folder / f"{option}-{value}.pt", **goal)
        model = neurodet.load(neurodet.export(converted, converted.with_suffix(".net")).path)
        images = open_dataset(data).subset(COUNTED_IMAGES).images
        return {
            "share": neurodet.evaluate(model, data).map50 / floating,
            "spikes": spikes_per_mac(model, frames_of(images, model.blueprint)),
            "steps": model.network.default_code.steps,
        }

    goals = [("keep", float(n)) for n in keep.split(",") if n]
    goals += [("levels", int(n)) for n in levels.split(",") if n]
    rows = []
    for option, value in goals:
        path = folder / f"{option} {value} {epochs}.json"
        row = remembered(path, lambda goal=(option, value): measure(*goal))
        rows.append(
            [f"--{option} {value}", f"{row['share']:.1%}", f"{row['spikes']:.2f}", row["steps"]]
        )
    print_table([f"{weights.stem}, {floating:.3f}", "Kept", "Spikes a MAC", "Steps"], rows)

    curves = {}
    for path in sorted(out.glob("*/* *.json")):
        (option, _, trained), row = path.stem.split(), json.loads(path.read_text())
        label = f"{path.parent.name} --{option}" + (f", {trained} epochs" * (trained != "0"))
        curves.setdefault(label, {})[row["spikes"]] = 100 * row["share"]
    axes = "spikes at a synapse for each dense multiply-accumulate", "% of the float mAP@.5"
    plots.lines({k: v for k, v in curves.items() if len(v) > 1}, *axes).savefig(out / "curve.png")


typer.run(main)
