"""From a choice of backend to a running one. Each is imported only when it is asked for."""

from collections.abc import Callable

from neurodet.backends.base import Backend, Job
from neurodet.backends.native.isa import ISA
from neurodet.detection.options import BackendChoice, Lava, Loihi, Native, Netx, Numpy, Torch
from neurodet.errors import unhandled
from neurodet.targets.netx.file import NetxFile


def is_native(choice: BackendChoice) -> bool:
    """Whether this choice runs our own kernels, which need AVX2."""
    return isinstance(choice, Native) and ISA is not None


def start(choice: BackendChoice, job: Job, file: Callable[[], NetxFile]) -> Backend:
    match choice:
        case Native() if is_native(choice):
            from neurodet.backends.native.backend import NativeBackend

            return NativeBackend(job)
        case Native() | Torch():
            from neurodet.backends.arrays.torch_backend import TorchBackend

            return TorchBackend(job)
        case Numpy():
            from neurodet.backends.arrays.numpy_backend import NumpyBackend

            return NumpyBackend(job)
        case Lava():
            from neurodet.backends.lava.backend import LavaBackend

            return LavaBackend(job, choice)
        case Netx() | Loihi():
            from neurodet.backends.lava.backend import StockBackend

            return StockBackend(job, choice, file())
        case _:
            unhandled(choice, "the registry of backends")
