"""One self-contained HTML page about an exported network."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from neurodet.analysis import plots
from neurodet.analysis.energy import NOTE, Energy, energy_on
from neurodet.analysis.inspection import inspect
from neurodet.arguments import public
from neurodet.backends.lava import compat
from neurodet.backends.model import SpikingModel
from neurodet.data.discover import open_dataset
from neurodet.data.images import read_image
from neurodet.detection.drawing import annotated
from neurodet.detection.evaluation import evaluate
from neurodet.detection.options import BackendChoice, Lava, Native, Numpy, RunOptions
from neurodet.detection.sources import frames_of
from neurodet.files import Kind, Output, claim
from neurodet.integer.schedules import Graded, Rate, Schedule
from neurodet.tasks.load import ModelOrPath, spiking

PAGE = Kind("a neurodet report", (b"neurodet report</title>",), (".html", ".htm"))
SAMPLES = 8
AGREEMENT_IMAGES = 2
RASTER_STEPS = 16


@dataclass(frozen=True)
class Agreement:
    """One backend's heads and spikes against the native engine's."""

    backend: str
    schedule: str
    values: int
    differing: int


@dataclass(frozen=True)
class Report:
    path: Path
    agreement: list[Agreement]
    energy: Energy

    @property
    def disagreements(self) -> list[str]:
        return [f"{row.backend} differs from native" for row in self.agreement if row.differing]


@public
def report(
    model: ModelOrPath,
    data: str | Path,
    out: str | Path | None = None,
    split: str = "val",
    caption: str = "",
    *,
    force: bool = False,
) -> Report:
    """Write the page, by default to `report.html`. `caption` says what the data is.

    Without labels it has no scores.
    """
    detector = spiking(model)
    output = page_output(out, detector.file.path, Path(data), split, force)
    claim([output], [detector.file.path, data])
    dataset = open_dataset(data, split, labelled=False)
    scores = evaluate(detector, dataset) if dataset.labelled else None
    costs = energy_on(detector, dataset)
    files = dataset.subset(SAMPLES).images
    fitted = zip(files, detector.fitted(files), strict=True)
    files = [file for file, result in fitted if isinstance(result, tuple)]
    agreement = _agreement(detector, files[:AGREEMENT_IMAGES])
    spikes = detector.spikes(files[0])
    figures = {
        "exact": plots.raster(spikes),
        "maps": plots.activity_maps(spikes),
        "rates": plots.layer_rates(costs),
        "energy": plots.layer_energy(costs),
    } | ({"curves": plots.pr_curves(scores)} if scores else {})
    if Rate in detector.network.schedules:
        rates = detector.spikes(files[0], schedule=Rate.name, steps=RASTER_STEPS)
        figures["rate"] = plots.raster(rates)
    pictures = (
        annotated(read_image(f), found)
        for f, found in zip(files, detector.detect(files), strict=True)
    )

    part = "all images" if dataset.split is None else f"{dataset.split} split"
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("neurodet.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        name=detector.file.path.name,
        caption=caption or f"{Path(data).absolute().name}, {part}",
        model=inspect(detector),
        size=detector.blueprint.size,
        scores=scores,
        samples=[
            (file.name, _jpeg(picture)) for file, picture in zip(files, pictures, strict=True)
        ],
        figures={name: _address("png", figure._repr_png_()) for name, figure in figures.items()},
        agreement=agreement,
        agreement_images=len(files[:AGREEMENT_IMAGES]),
        install=None if compat.installed() else compat.INSTALL,
        raster_steps=RASTER_STEPS,
        energy=costs,
        note=NOTE,
        stamp=output.stamp,
    )
    output.write(page.encode("utf-8", "replace"))
    return Report(output.path, agreement, costs)


def page_output(
    out: str | Path | None, network: Path, data: Path, split: str, force: bool
) -> Output:
    source = network, data, split
    return Output(Path(out or "report.html"), PAGE, force, source, named_by_user=bool(out))


def _agreement(model: SpikingModel, files: Sequence[Path]) -> list[Agreement]:
    frames, layers = list(frames_of(files, model.blueprint)), tuple(model.network.neurons)
    runs: list[tuple[BackendChoice, type[Schedule]]] = [(Numpy(), Graded), (Numpy(), Rate)]
    if compat.installed():
        runs += [(Lava(), type(model.network.default_code)), (Lava(), Rate)]
    rows = []
    for backend, schedule in (run for run in runs if run[1] in model.network.schedules):
        values = differing = 0
        with model:
            both = (
                model.outputs(frames, RunOptions(b, schedule), layers) for b in (Native(), backend)
            )
            for ours, theirs in zip(*both, strict=True):
                values += sum(array.size for array in ours.values())
                differing += sum(int(np.count_nonzero(ours[n] != theirs[n])) for n in ours)
        rows.append(Agreement(backend.name, schedule.name, values, differing))
    return rows


def _jpeg(picture: Image.Image) -> str:
    picture.thumbnail((640, 640))
    picture.save(buffer := io.BytesIO(), "jpeg", quality=88)
    return _address("jpeg", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
