"""The commands that use any model: run and eval."""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import neurodet
from neurodet.cli import options as o
from neurodet.cli.printing import detections, fail_on, say, say_json, table
from neurodet.data.listing import VIDEO_SUFFIXES
from neurodet.errors import NeurodetError
from neurodet.progress import note

if TYPE_CHECKING:
    from neurodet.detection.model import Model
    from neurodet.tasks.run import Result
    from neurodet.tasks.watch import Frame


def run(
    model: o.ModelFile,
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE...", help="Images and folders, or a video, or a camera's number."),
    ],
    backend: o.Backend = None,
    schedule: o.Schedule = None,
    steps: o.Steps = None,
    save: Annotated[
        Path | None, Option(help="A folder for annotated pictures, or a video to write.")
    ] = None,
    show: Annotated[bool, Option("--show", help="Show a video or camera in a window.")] = False,
    confidence: Annotated[float, Option(help="The lowest score.")] = 0.25,
    iou: Annotated[float, Option(help="The overlap that suppresses a box.")] = 0.45,
    per_layer: o.PerLayer = False,
    host_layers: o.HostLayers = 0,
    json: o.Json = False,
    cfg: o.Cfg = None,
    names: o.Names = None,
    size: o.Size = None,
    activation: o.Activation = None,
    pixels: o.Pixels = None,
    force: o.Force = False,
) -> None:
    """Detect objects in images, a video or a camera."""
    live = [source for source in map(_live_source, sources) if source is not None]
    if (live or show) and not len(live) == len(sources) == 1:
        raise NeurodetError("give one video or camera on its own; only those can be shown")
    with neurodet.load(
        model, cfg, names, size=size, activation=activation, pixels=pixels
    ) as detector:
        _announce(detector, backend, schedule, steps, per_layer, host_layers)
        if live:
            frames = neurodet.watch(
                detector,
                live[0],
                save,
                show,
                confidence,
                iou,
                force=force,
                backend=backend,
                schedule=schedule,
                steps=steps,
                per_layer=per_layer,
                host_layers=host_layers,
            )
            _print_video(frames, live[0], json)
        else:
            results = neurodet.run(
                detector,
                sources,
                save,
                confidence,
                iou,
                force=force,
                backend=backend,
                schedule=schedule,
                steps=steps,
                per_layer=per_layer,
                host_layers=host_layers,
            )
            _print_images(results, json)


def _print_images(results: Iterable[Result], json: bool) -> None:
    found, problems = [], []
    for result in results:
        if result.error:
            problems.append(result.error)
        elif json:
            found.append(result.to_json())
        else:
            detections(str(result.image), result.detections)
    if json:
        say_json(found)
    fail_on(problems)


def _live_source(path: Path) -> Path | int | None:
    """What `watch` takes, if this names a video file or a camera's number."""
    if str(path).isdecimal() and not path.exists():
        return int(str(path))
    return path if path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir() else None


def _print_video(frames: Generator[Frame], source: Path | int, json: bool) -> None:
    from neurodet.tasks.run import Result

    results, rate, damage = [], 0.0, None
    try:
        for frame in frames:
            name, rate = f"{source}#{frame.number}", frame.rate
            if json:
                results.append(Result(Path(name), frame.detections).to_json())
            elif frame.detections:
                detections(name, frame.detections)
    except KeyboardInterrupt:
        if isinstance(source, Path):  # only for a camera is Ctrl-C the normal end
            raise
    except NeurodetError as error:
        if not rate:
            raise
        damage = str(error)
    finally:
        frames.close()
    note(f"{rate:.0f} frames a second")
    if json:
        say_json(results)
    fail_on([damage])


def evaluate(
    model: o.ModelFile,
    data: o.Data,
    split: o.Split = "val",
    backend: o.Backend = None,
    schedule: o.Schedule = None,
    steps: o.Steps = None,
    per_layer: o.PerLayer = False,
    host_layers: o.HostLayers = 0,
    json: o.Json = False,
    cfg: o.Cfg = None,
    names: o.Names = None,
    size: o.Size = None,
    activation: o.Activation = None,
    pixels: o.Pixels = None,
) -> None:
    """Score a model: mAP, precision, recall and F1."""
    with neurodet.load(
        model, cfg, names, size=size, activation=activation, pixels=pixels
    ) as detector:
        _announce(detector, backend, schedule, steps, per_layer, host_layers)
        scores = neurodet.evaluate(
            detector,
            data,
            split,
            backend=backend,
            schedule=schedule,
            steps=steps,
            per_layer=per_layer,
            host_layers=host_layers,
        )
    if json:
        say_json(scores.to_json())
    else:
        unscored = dict.fromkeys(scores.classes_without_objects, "no objects")
        table(["class", "AP@.5"], (scores.per_class | unscored).items())
        say()
        means = {"images": scores.images, "mAP@.5": scores.map50, "mAP@.5:.95": scores.map50_95}
        means |= {"precision": scores.precision, "recall": scores.recall, "F1": scores.f1}
        table([*means, "at confidence"], [[*means.values(), scores.confidence]], text_columns=0)
    fail_on(scores.unreadable)


def _announce(
    model: Model,
    backend: str | None,
    schedule: str | None,
    steps: int | None,
    per_layer: bool,
    host_layers: int,
) -> None:
    from neurodet.detection.options import RunOptions

    if timing := model.timing(RunOptions.of(backend, schedule, steps, per_layer, host_layers)):
        note(f"Schedule: {timing}")
