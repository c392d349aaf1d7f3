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
    from neurodet.tasks.convert import convert as convert
    from neurodet.tasks.evaluate import evaluate as evaluate
    from neurodet.tasks.export import export as export
    from neurodet.tasks.load import load as load
    from neurodet.tasks.run import run as run
    from neurodet.tasks.train import train as train
    from neurodet.tasks.watch import watch as watch

_HOMES = {
    "convert": "tasks.convert",
    "demo": "showcase.demo",
    "energy": "analysis.energy",
    "evaluate": "tasks.evaluate",
    "export": "tasks.export",
    "inspect": "analysis.inspection",
    "load": "tasks.load",
    "report": "analysis.report",
    "run": "tasks.run",
    "train": "tasks.train",
    "verify": "analysis.verification",
    "watch": "tasks.watch",
}
__all__ = ["NeurodetError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'neurodet' has no attribute {name!r}")
    return getattr(import_module(f"neurodet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
