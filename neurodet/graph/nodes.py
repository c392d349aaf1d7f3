"""The operations. Whatever takes them one by one ends its `match` in `errors.unhandled`."""

from dataclasses import dataclass
from typing import Literal

from neurodet.graph.window import Window

IMAGE = "image"
"""The name under which nodes read the input."""

Pooling = Literal["max", "avg"]
POOL_SHIFT = 6
PLAIN_SUM = 1 << POOL_SHIFT
"""The gain of an average pool that only adds."""


@dataclass(frozen=True)
class _Node:
    name: str
    sources: tuple[str, ...]

    @property
    def source(self) -> str:
        return self.sources[0]

    @property
    def layer(self) -> str:
        """What users and files call it: the conv `a.current` and its neuron `a` are layer `a`."""
        return self.name.partition(".")[0]


@dataclass(frozen=True)
class Conv(_Node):
    """The current `W·x`, over a zero-padded input. One that no neuron reads is a head."""

    channels: int
    window: Window
    groups: int = 1


@dataclass(frozen=True)
class Activation(_Node):
    """A real function of a current plus its bias."""

    function: Literal["leaky", "silu"] = "leaky"
    slope: float = 0.1

    @property
    def never_falls(self) -> bool:
        return self.function == "leaky" and self.slope >= 0


@dataclass(frozen=True)
class Spike(_Node):
    """The QCFS neuron. A current `a` gives the count `clip((a + b + θ//2) // θ, 0, levels)`."""

    levels: int
    never_falls = True


@dataclass(frozen=True)
class MaxPool(_Node):
    window: Window


@dataclass(frozen=True)
class AvgPool(_Node):
    """The mean over a zero-padded window. In integers it is `(gain·Σ) >> 6`."""

    window: Window
    gain: int | None = None
    """Until quantizing fixes it, `inference.pool_gain` chooses."""


@dataclass(frozen=True)
class Upsample(_Node):
    """Doubles the grid by repeating each value."""


@dataclass(frozen=True)
class Concat(_Node):
    """Stacks its sources' channels, in order."""


Neuron = Activation | Spike
Pool = MaxPool | AvgPool
Route = Pool | Upsample | Concat
"""What has no weights."""
IntegerNode = Conv | Spike | Route
Node = IntegerNode | Activation

POOLS: dict[Pooling, type[Pool]] = {"max": MaxPool, "avg": AvgPool}
