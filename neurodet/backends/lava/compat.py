"""Making Lava 0.10, which was written for Python 3.10 and NumPy 1, import on newer ones."""

import dataclasses
import importlib
import importlib.util
import multiprocessing
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np

from neurodet.errors import NeurodetError

INSTALL = "pip install --no-deps --ignore-requires-python lava-nc==0.10.0 lava-dl==0.6.0"


def installed(module: str = "lava.magma") -> bool:
    """Whether a part of Lava is there. It is not imported."""
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def require(module: str = "lava.magma") -> None:
    if not installed(module):
        raise NeurodetError(f"Lava is not installed; add it with: {INSTALL}")


def require_loihi() -> None:
    require("lava.lib.dl")
    if not installed("lava.utils.loihi2_profiler"):
        raise NeurodetError(
            "running on a chip needs Intel's Loihi extension for Lava, which members of its "
            "Neuromorphic Research Community get; `--backend netx` runs the same layers on the CPU"
        )


@cache
def import_lava() -> None:
    """Import Lava's core. None of its files is changed."""
    require()
    plain = dataclasses.dataclass

    def dataclass(cls: Any = None, **options: Any) -> Any:
        # Lava uses a `ByteEncoder` as a default, which Python allows only if it is hashable.
        hashable = getattr(cls, "__name__", "") == "ByteEncoder"
        return plain(cls, **options | ({"unsafe_hash": True} if hashable else {}))

    # Lava sets the start method as it is imported, which fails once anything else has.
    start_method = partial(multiprocessing.set_start_method, force=True)
    with (
        patch("dataclasses.dataclass", dataclass),
        patch("multiprocessing.set_start_method", start_method),
    ):
        importlib.import_module("lava.magma.compiler.compiler")

    # The stock Conv keeps its geometry in int8, which overflows on NumPy 2 from a size of 128.
    model = importlib.import_module("lava.proc.conv.models").AbstractPyConvModel
    for name in ("kernel_size", "stride", "padding", "dilation", "groups"):
        getattr(model, name).d_type = np.int32

    # A reshaping port passes `newshape=`, which NumPy has renamed.
    port = importlib.import_module("lava.magma.core.process.ports.ports").ReshapePort
    port.get_transform_func_fwd = lambda self: partial(np.reshape, shape=self.shape)
    port.get_transform_func_bwd = lambda self: partial(np.reshape, shape=self.old_shape)
