"""What a worker is told to build. Lava is imported only when it does."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from neurodet.backends.base import Job
from neurodet.backends.circuit import Stepper
from neurodet.backends.parts import Part
from neurodet.detection.options import Loihi, Netx
from neurodet.targets.netx.layers import StockLayer

if TYPE_CHECKING:
    from neurodet.backends.lava.worker import Pipes


class Hosting(Enum):
    """What Lava's Processes run in."""

    PROCESSES = auto()
    THREADS = auto()
    """For graphs of hundreds, because a fork takes 20 MB."""
    UNTOUCHED = auto()
    """Processes, with Lava's own shared memory, for a chip."""


@dataclass(frozen=True)
class SpikingSpec:
    job: Job
    processes: int | None
    """How many Processes share the layers, or None for one each."""
    stepper: Callable[[Part], Stepper]
    hosting = Hosting.PROCESSES

    def build(self, pipes: Pipes) -> tuple[Any, Any]:
        from neurodet.backends.lava.spiking import spiking_graph

        return spiking_graph(self, pipes)


@dataclass(frozen=True)
class StockSpec:
    layers: list[StockLayer]
    taps: dict[str, int]
    """The layers whose outputs are wanted, by their nodes' names."""
    choice: Netx | Loihi

    @property
    def hosting(self) -> Hosting:
        return Hosting.UNTOUCHED if isinstance(self.choice, Loihi) else Hosting.THREADS

    def build(self, pipes: Pipes) -> tuple[Any, Any]:
        from neurodet.backends.lava.stock import stock_graph

        return stock_graph(self, pipes)
