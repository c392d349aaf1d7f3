"""The whole tool on a small bundled detector, with no download."""

from dataclasses import dataclass
from pathlib import Path

from neurodet.analysis.report import Report, report
from neurodet.backends.lava import compat
from neurodet.data.images import images_in
from neurodet.progress import note
from neurodet.showcase.scans import write_scans
from neurodet.tasks.exporting import export
from neurodet.tasks.loading import load
from neurodet.tasks.running import Result, run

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


def demo(out: str | Path = "runs/demo") -> Demo:
    """Export the bundled checkpoint, run it on synthetic scans and write a report, in `out`."""
    out, backend = Path(out), "lava" if compat.installed() else "native"
    note("Drawing synthetic scans and exporting the bundled QCFS checkpoint")
    data = write_scans(out / "synthetic-scans")
    network = export(CHECKPOINT, out / "synthetic.net").path
    note(f"Running it on the {backend} backend")
    with load(network) as model:
        scans = images_in(data.parent / "val")[:SHOWN]
        results = list(run(model, scans, save=out / "detections", backend=backend))
        note("Comparing backends and counting spikes")
        page = report(model, data, out / "report.html", caption=CAPTION)
    return Demo(network, backend, results, out / "detections", page)
