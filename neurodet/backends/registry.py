"""The backends by name. Each is imported only when it is asked for."""

from collections.abc import Callable
from typing import Any

from neurodet.backends.base import Backend, Job
from neurodet.backends.native.isa import ISA
from neurodet.errors import NeurodetError
from neurodet.netx.file import NetFile

BACKENDS = {
    "native": (),
    "lava": ("per_layer",),
    "netx": ("host_layers", "stock_conv"),
    "loihi": ("host_layers",),
    "numpy": (),
    "torch": (),
}
"""Each backend's options."""


def is_native(name: str | None) -> bool:
    """Whether this choice runs our own kernels, which need AVX2."""
    return name in (None, "native") and ISA is not None


def start(name: str, job: Job, file: Callable[[], NetFile], **options: Any) -> Backend:
    if name not in BACKENDS:
        raise NeurodetError(f"the backend must be one of {', '.join(BACKENDS)}, not {name!r}")
    options = {option: value for option, value in options.items() if value}
    if unknown := set(options) - set(BACKENDS[name]):
        raise NeurodetError(f"the {name} backend has no option `{unknown.pop()}`")
    if name == "lava":
        from neurodet.backends.lava.backend import LavaBackend

        return LavaBackend(job, **options)
    if name in ("netx", "loihi"):
        from neurodet.backends.lava.backend import StockBackend

        return StockBackend(job, file(), chip=name == "loihi", **options)
    if name == "numpy":
        from neurodet.backends.reference import NumpyBackend

        return NumpyBackend(job)
    if is_native(name):
        from neurodet.backends.native.engine import NativeBackend

        return NativeBackend(job)
    from neurodet.backends.portable import TorchBackend

    return TorchBackend(job)
