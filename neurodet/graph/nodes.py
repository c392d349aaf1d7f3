"""The operations. Whatever takes them one by one ends its `match` in `errors.unhandled`."""

from dataclasses import dataclass
from typing import Literal

from neurodet.graph.formula import LEAKY, Formula
from neurodet.graph.window import POINT, Window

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
class Add(_Node):
    """The current `Σ wᵢ·xᵢ` over its sources, with a weight for each source and channel."""

    window = POINT


@dataclass(frozen=True)
class Attention(_Node):
    """For each place, the mean of the values, weighted by a softmax of query times keys.

    Its sources are the queries, keys and values, each with its heads' channels side by side, and it
    has a weight for each channel of a key. The host computes it, as `integer/attention.py` says.
    """

    heads: int
    divisor: int | None = None
    """The difference of integer scores that is one place in the table of exponentials."""


@dataclass(frozen=True)
class Activation(_Node):
    """A real function of a current plus its bias."""

    formula: Formula = LEAKY

    @property
    def never_falls(self) -> bool:
        return self.formula.never_falls


@dataclass(frozen=True)
class Spike(_Node):
    """The QCFS neuron. A current `a` gives the count `clip((a + b + θ//2) // θ, 0, levels)`."""

    levels: int
    lowest = 0
    never_falls = True


@dataclass(frozen=True)
class Staircase(_Node):
    """A neuron whose count, from `lowest` to `levels`, follows a formula in steps.

    In integers a current `a` gives `table[clip((a + b + θ//2) // θ, 0, 1023)]`.
    """

    formula: Formula
    lowest: int
    levels: int

    @property
    def never_falls(self) -> bool:
        return self.formula.never_falls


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


@dataclass(frozen=True)
class Slice(_Node):
    """Some of its source's channels, in any order."""

    channels: tuple[int, ...]


Linear = Conv | Add
Weighted = Linear | Attention
"""What gives a current."""
Counter = Spike | Staircase
Neuron = Activation | Counter
Pool = MaxPool | AvgPool
Route = Pool | Upsample | Concat | Slice
"""What has no weights."""
IntegerNode = Weighted | Counter | Route
Node = IntegerNode | Activation

POOLS: dict[Pooling, type[Pool]] = {"max": MaxPool, "avg": AvgPool}
