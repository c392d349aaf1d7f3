"""YOLO detectors as exact integer spiking networks, for Lava and Loihi.

Each name is imported when it is first used, because PyTorch alone takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neurodet.errors import NeurodetError as NeurodetError

if TYPE_CHECKING:
    from neurodet.analysis.energy import energy as energy
    from neurodet.analysis.inspection import inspect as inspect
    from neurodet.analysis.report import report as report
    from neurodet.analysis.verification import verify as verify
    from neurodet.showcase.demo import demo as demo
    from neurodet.tasks.evaluation import evaluate as evaluate
    from neurodet.tasks.exporting import export as export
    from neurodet.tasks.loading import load as load
    from neurodet.tasks.running import run as run
    from neurodet.tasks.watching import watch as watch
    from neurodet.training.convert import convert as convert
    from neurodet.training.train import train as train

_HOMES = {
    "convert": "training.convert",
    "demo": "showcase.demo",
    "energy": "analysis.energy",
    "evaluate": "tasks.evaluation",
    "export": "tasks.exporting",
    "inspect": "analysis.inspection",
    "load": "tasks.loading",
    "report": "analysis.report",
    "run": "tasks.running",
    "train": "training.train",
    "verify": "analysis.verification",
    "watch": "tasks.watching",
}
__all__ = ["NeurodetError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'neurodet' has no attribute {name!r}")
    return getattr(import_module(f"neurodet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
