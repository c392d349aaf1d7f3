"""The whole tool on a small bundled detector, with no download."""

from dataclasses import dataclass, replace
from pathlib import Path

from neurodet.analysis.report import Report, page_output, report
from neurodet.arguments import public
from neurodet.backends.lava import compat
from neurodet.files import claim
from neurodet.progress import note
from neurodet.showcase.scans import scan_outputs
from neurodet.tasks.export import export, network_output
from neurodet.tasks.load import load
from neurodet.tasks.run import Result, picture_outputs, run

CHECKPOINT = Path(__file__).with_name("synthetic-yolo-lite.pt")
CAPTION = "Synthetic X-ray-like scans, drawn by a program"
SHOWN = 4


@dataclass(frozen=True)
class Demo:
    network: Path
    backend: str
    results: list[Result]
    pictures: Path
    report: Report


@public
def demo(out: str | Path = "runs/demo", *, force: bool = False) -> Demo:
    """Export the bundled checkpoint, run it on synthetic scans and write a report, in `out`."""
    out, backend = Path(out), "lava" if compat.installed() else "native"
    network, page, pictures = out / "synthetic.net", out / "report.html", out / "detections"
    scans = scan_outputs(out / "synthetic-scans", force=force)
    data = out / "synthetic-scans" / "data.yaml"
    shown = [scan.path for scan in scans if scan.path.suffix == ".png"][:SHOWN]
    made = (
        network_output(network, CHECKPOINT, force),
        page_output(page, network, data, "val", force),
    )
    claim(
        [
            *(replace(output, named_by_user=False) for output in made),
            *picture_outputs(shown, pictures, force).values(),
            *scans,
        ]
    )
    note("Drawing synthetic scans and exporting the bundled QCFS checkpoint")
    for scan, content in scans.items():
        scan.write(content)
    export(CHECKPOINT, network, force=force)
    note(f"Running it on the {backend} backend")
    with load(network) as model:
        results = list(run(model, shown, save=pictures, backend=backend, force=force))
        note("Comparing backends and counting spikes")
        summary = report(model, data, page, caption=CAPTION, force=force)
    return Demo(network, backend, results, pictures, summary)
