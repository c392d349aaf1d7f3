"""What a worker is told to build. Lava is imported only when it does."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neurodet.backends.base import Job
from neurodet.netx.layers import StockLayer

if TYPE_CHECKING:
    from neurodet.backends.lava.worker import Pipes


@dataclass(frozen=True)
class SpikingSpec:
    job: Job
    processes: int | None
    """How many Processes share the layers, or None for one each."""
    hosting = "processes"

    def build(self, pipes: Pipes) -> tuple[Any, Any]:
        from neurodet.backends.lava.spiking import spiking_graph

        return spiking_graph(self.job, self.processes, pipes)


@dataclass(frozen=True)
class StockSpec:
    layers: list[StockLayer]
    taps: dict[str, int]
    """The layers whose outputs are wanted, by their nodes' names."""
    chip: bool
    stock_conv: bool

    @property
    def hosting(self) -> str:
        return "untouched" if self.chip else "threads"

    def build(self, pipes: Pipes) -> tuple[Any, Any]:
        from neurodet.backends.lava.stock import stock_graph

        return stock_graph(self, pipes)
