"""A run's folder: claiming it, scoring as it trains, its checkpoints, and resuming."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from neurodet.data.dataset import Dataset
from neurodet.detection.evaluation import evaluate
from neurodet.errors import NeurodetError, reading
from neurodet.files import Kind, Output, claim
from neurodet.nn import checkpoint
from neurodet.nn.model import TorchModel
from neurodet.progress import leading, note
from neurodet.training.history import SCORES, Row, plot_history, write_history
from neurodet.training.loop import Trainer

MOST_EVALUATIONS = 20
FILES = ("last.pt", "best.pt", "history.csv", "history.png")
RUN_FILE = Kind("part of a run that can be resumed", signs=())


@contextmanager
def claimed(
    out: Path, inputs: Sequence[str | Path | None], resume: bool, force: bool
) -> Iterator[dict[str, Any] | None]:
    """Hold the folder for one run, and yield the content of `last.pt` if that is to go on."""
    last = out / "last.pt"
    claim([Output(out / name, RUN_FILE, force=True) for name in FILES], inputs)
    with _alone(out):
        if resume and last.exists():
            saved = checkpoint.read_progress(last)
            signs = {
                "best.pt": saved["blueprint"].encode(),
                "history.csv": b"epoch,",
                "history.png": b"Matplotlib",
            }
            claim(Output(out / n, Kind("this run's", (sign,)), force) for n, sign in signs.items())
            yield saved
            return
        if last.exists() and not force:
            raise NeurodetError(
                f"{out} holds a run: add --resume to go on, --force to replace it, or choose "
                "another folder"
            )
        claim([Output(out / name, RUN_FILE, force) for name in FILES])
        yield None


@contextmanager
def _alone(out: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however it ends."""
    if not leading():
        yield
        return
    made = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(out / ".neurodet.lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise NeurodetError(
            f"another run is training in {out}, which not even --force shares: choose another"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
            if made:
                out.rmdir()  # if the run was refused, and wrote nothing
        lock.release()


def check_same_run(saved: dict[str, Any], settings: dict[str, Any], out: Path) -> None:
    with reading(out / "last.pt", "training checkpoint"):
        for name, value in saved["settings"].items():
            if name != "epochs" and settings.get(name, value) != value:
                raise NeurodetError(
                    f"that run has {name}={value}, not {settings[name]}: repeat its options, or to "
                    "go on differently, give it as --init with another --out"
                )


def run(
    trainer: Trainer, validation: Dataset, out: Path, history: list[Row], settings: dict[str, Any]
) -> None:
    """Train to the end. After each epoch the folder holds all that is needed to go on."""
    epochs, began = trainer.recipe.epochs, time.perf_counter()
    if history and leading():
        _publish(trainer, history, out)
    for losses in trainer.epochs():
        row = {"epoch": trainer.epoch} | losses
        if (epochs - trainer.epoch) % max(1, epochs // MOST_EVALUATIONS) == 0:
            scores = evaluate(
                TorchModel(trainer.average), validation, collect=trainer.cluster.outcomes
            )
            if scores.unreadable:
                raise NeurodetError(scores.unreadable[0])
            row |= {name: getattr(scores, name) for name in SCORES}
        history.append(row | {"seconds": time.perf_counter() - began})
        began = time.perf_counter()
        note("  ".join(f"{name} {value:.3g}" for name, value in history[-1].items()))
        if leading():
            state = {"trainer": trainer.state_dict(), "history": history, "settings": settings}
            checkpoint.save(trainer.average, out / "last.pt", extra=state)
            _publish(trainer, history, out)


def _publish(trainer: Trainer, history: list[Row], out: Path) -> None:
    """Write what follows from `last.pt`. A resumed run does so again, in case it was cut short."""
    scored = SCORES[0] in history[-1]
    if scored and _merit(history[-1]) == max(map(_merit, history)):
        checkpoint.save(trainer.average, out / "best.pt")
    write_history(history, out)
    if scored:
        plot_history(history, out)


def _merit(row: Row) -> float:
    return row.get("map50", -1) + row.get("map50_95", -1)
