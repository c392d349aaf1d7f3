"""Reading a PyTorch file without running any of its code.

A pickle can only act through the globals that it names. Here a name yields one of a few
functions that rebuild tensors and containers, or else an inert `Stub` class. Nothing is imported.
"""

import collections
import pickle
import types
from pathlib import Path
from typing import Any

import torch

from neurodet.errors import NeurodetError
from neurodet.nn.archive import check_archive


class Stub:
    """An object from the file: its class's name, and whatever attributes were stored."""

    kind = ""

    def __init__(self, *arguments: object) -> None:
        # Modules are rebuilt without a call, so a call is code that the file wants run.
        raise NeurodetError(f"it tries to call {type(self).__qualname__}; nothing was run")

    def __getattr__(self, name: str) -> Any:
        for store in ("_parameters", "_buffers", "_modules"):
            if name in self.__dict__.get(store, ()):
                return self.__dict__[store][name]
        raise AttributeError(f"its {self.kind} has no `{name}`")

    @property
    def children(self) -> list[Stub]:
        return list(self.__dict__.get("_modules", {}).values())


class _Unused:
    """Stands for what training scripts store beside a model, such as a NumPy best score."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


_GLOBALS: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "builtins.set": set,
    "builtins.getattr": _Unused,
    "_codecs.encode": _Unused,
    "torch.Size": tuple,
    "torch.device": _Unused,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    **dict.fromkeys(("pathlib.PosixPath", "pathlib.WindowsPath", "numpy.dtype"), _Unused),
    **dict.fromkeys(
        ("numpy.core.multiarray._reconstruct", "numpy.core.multiarray.scalar"), _Unused
    ),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        path = f"{module.removesuffix('._local')}.{name}"
        if allowed := _GLOBALS.get(path):
            # A fresh wrapper, so that the file cannot set attributes on the real thing.
            return lambda *arguments: allowed(*arguments)
        return type(name, (Stub,), {"kind": name, "__qualname__": path})


_PICKLE = types.SimpleNamespace(__name__="pickle", Unpickler=_Unpickler)


def load_inert(path: Path) -> Any:
    """The content of a `torch.save` file, with a `Stub` for each object of a foreign class."""
    with path.open("rb") as file:
        check_archive(file)
        return torch.load(file, map_location="cpu", pickle_module=_PICKLE, weights_only=False)
