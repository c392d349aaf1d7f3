"""A run's folder: scoring as it trains, its best and last checkpoints, and resuming."""

import time
from pathlib import Path
from typing import Any

import torch

from neurodet.data.dataset import Dataset
from neurodet.detection.evaluation import evaluate
from neurodet.errors import NeurodetError, reading
from neurodet.models import checkpoint
from neurodet.models.runner import FloatModel
from neurodet.progress import leading, note
from neurodet.training.history import SCORES, Row, plot_history, write_history
from neurodet.training.loop import Trainer

MOST_EVALUATIONS = 20


def run(
    trainer: Trainer, validation: Dataset, out: Path, history: list[Row], settings: dict[str, Any]
) -> None:
    """Train to the end. After each epoch the folder holds all that is needed to go on."""
    epochs, began = trainer.recipe.epochs, time.perf_counter()
    for losses in trainer.epochs():
        row = {"epoch": trainer.epoch} | losses
        scored = (epochs - trainer.epoch) % max(1, epochs // MOST_EVALUATIONS) == 0
        if scored:
            scores = evaluate(FloatModel(trainer.average), validation, trainer.cluster.outcomes)
            if scores.unreadable:
                raise NeurodetError(scores.unreadable[0])
            row |= {name: getattr(scores, name) for name in SCORES}
        history.append(row | {"seconds": time.perf_counter() - began})
        began = time.perf_counter()
        note("  ".join(f"{name} {value:.3g}" for name, value in history[-1].items()))
        if not leading():
            continue
        # `last.pt` goes last: a run killed before it repeats this epoch and all its files.
        if scored and _merit(row) == max(map(_merit, history)):
            checkpoint.save(trainer.average, out / "best.pt")
        write_history(history, out)
        if scored:
            plot_history(history, out)
        state: dict[str, Any] = {
            "trainer": trainer.state_dict(),
            "history": history,
            "settings": settings,
        }
        checkpoint.save(trainer.average, out / "last.pt", **state)


def _merit(row: Row) -> float:
    return row.get("map50", -1) + row.get("map50_95", -1)


def saved_run(path: Path, resume: bool, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The content of `last.pt`, if there is one and it may be resumed with these settings."""
    if not path.exists():
        return None
    if not resume:
        raise NeurodetError(f"{path.parent} holds a run: add --resume, or choose another folder")
    with reading(path, "training checkpoint"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        for name, value in saved["settings"].items():
            if name != "epochs" and settings[name] != value:
                raise NeurodetError(f"that run has {name}={value}, not {settings[name]}")
    return saved
