"""How a spiking network is to run: the public keywords as types."""

from dataclasses import dataclass, fields
from typing import ClassVar

from neurodet.errors import NeurodetError, not_plain
from neurodet.integer.network import Network
from neurodet.integer.schedules import SCHEDULES, Schedule


@dataclass(frozen=True)
class Native:
    name: ClassVar[str] = "native"


@dataclass(frozen=True)
class Numpy:
    name: ClassVar[str] = "numpy"


@dataclass(frozen=True)
class Torch:
    name: ClassVar[str] = "torch"


@dataclass(frozen=True)
class Lava:
    name: ClassVar[str] = "lava"
    per_layer: bool = False
    """One Process for each layer, and not one for each thread."""
    reference: bool = False
    """Compute in NumPy, so as to share no arithmetic with the native engine."""


@dataclass(frozen=True)
class Netx:
    name: ClassVar[str] = "netx"
    host_layers: int = 0
    """How many of the first layers run outside Lava."""
    stock_conv: bool = False
    """Swap nothing, so that even the convolutions are Lava's own, which are very slow."""


@dataclass(frozen=True)
class Loihi:
    name: ClassVar[str] = "loihi"
    host_layers: int = 0


BackendChoice = Native | Lava | Netx | Loihi | Numpy | Torch
BACKENDS: dict[str, type[BackendChoice]] = {
    kind.name: kind for kind in (Native, Lava, Netx, Loihi, Numpy, Torch)
}


@dataclass(frozen=True)
class RunOptions:
    """None leaves a choice to the model."""

    backend: BackendChoice | None = None
    schedule: type[Schedule] | None = None
    steps: int | None = None

    @classmethod
    def of(
        cls,
        backend: str | None = None,
        schedule: str | None = None,
        steps: int | None = None,
        per_layer: bool = False,
        host_layers: int = 0,
    ) -> RunOptions:
        kind = _named("backend", backend, BACKENDS) if backend else Native
        offered = {"per_layer": per_layer, "host_layers": host_layers}
        given = {option: value for option, value in offered.items() if value}
        for option in given.keys() - {field.name for field in fields(kind)}:
            raise NeurodetError(f"the {kind.name} backend has no option `{option}`")
        return cls(
            kind(**given) if backend else None,  # type: ignore[arg-type]
            _named("schedule", schedule, SCHEDULES) if schedule else None,
            steps,
        )

    def backend_or_default(self) -> BackendChoice:
        return self.backend or Native()

    def schedule_for(self, network: Network) -> Schedule:
        kind = self.schedule or type(network.default_code)
        if kind not in network.schedules:
            raise not_plain(f"the {kind.name} schedule")
        return kind.of(network.levels, self.steps)

    def refuse_any(self) -> None:
        """For a model that does not spike."""
        for option in (name for name, value in vars(self).items() if value):
            raise NeurodetError(
                f"`{option}` applies to spiking networks: make one with `neurodet export`"
            )


DEFAULTS = RunOptions()


def _named[T](what: str, name: str, choices: dict[str, T]) -> T:
    if name not in choices:
        raise NeurodetError(f"the {what} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name]
