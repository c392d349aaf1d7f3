"""How a network is run through time."""

from dataclasses import dataclass

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import Graph
from neurodet.text import count

SCHEDULES = ("exact", "graded", "rate")


@dataclass(frozen=True)
class Schedule:
    """One of three ways to spend `steps` time steps on a frame.

    - `exact`: a layer integrates for L steps, then fires binary spikes for L steps while a second
      potential takes the next frame.
    - `graded`: a layer sends its count as one graded spike.
    - `rate`: every layer integrates and fires at once, which only approximates the counts.
    """

    name: str
    steps: int

    @classmethod
    def of(cls, levels: int, name: str | None = None, steps: int | None = None) -> Schedule:
        name = name or "exact"
        if name not in SCHEDULES:
            raise NeurodetError(f"the schedule must be {', '.join(SCHEDULES)}, not {name!r}")
        natural = 1 if name == "graded" else levels
        if steps is not None and steps != natural and name != "rate":
            raise NeurodetError(
                f"the {name} schedule takes {natural} steps on this network; "
                f"choose the rate schedule to run {steps}"
            )
        steps = natural if steps is None else steps
        limits.check("the number of steps", steps, limits.STEPS)
        return cls(name, steps)

    def share(self, levels: int) -> float:
        """What a head's sum over a frame is multiplied by."""
        return levels / self.steps if self.name == "rate" else 1.0

    def latency(self, graph: Graph) -> int:
        """The steps from a frame going in to its heads being complete."""
        return self.steps * (1 + max(graph.depths.values()) * (self.name == "exact"))

    def describe(self, graph: Graph) -> str:
        steps, latency = count(self.steps, "step"), count(self.latency(graph), "step")
        return f"{self.name}, {steps} a frame, a latency of {latency}"


def delays(graph: Graph, depths: dict[str, int]) -> dict[tuple[str, str], int]:
    """How long each (source, reader) edge must wait so that a reader's inputs are of one frame."""
    return {
        (source, node.name): max(depths[other] for other in node.sources) - depths[source]
        for node in graph.nodes
        for source in node.sources
    }
