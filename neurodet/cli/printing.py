"""Tables and JSON on standard output, and errors beside results."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import typer

from neurodet.progress import leading
from neurodet.text import printable

if TYPE_CHECKING:
    from neurodet.analysis.energy import Energy
    from neurodet.detection.model import Detection


def say(line: str = "") -> None:
    """Print one line."""
    if leading():
        print(printable(line))


def say_json(value: Any) -> None:
    say(json.dumps(value))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            c.ljust(w) if i < text_columns else c.rjust(w)
            for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        say("  ".join(padded).rstrip())


def detections(title: str, found: Sequence[Detection]) -> None:
    say(f"{title}: {len(found) or 'no'} object{'s' * (len(found) != 1)}")
    for each in found:
        say(f"  {each.name}  {each.score:.2f}  [{', '.join(f'{side:.0f}' for side in each.box)}]")


def energy_summary(energy: Energy) -> None:
    from neurodet.analysis.energy import NOTE

    say("The dense network's energy over the spiking one's:")
    rows = [
        [
            form.description,
            form.images,
            *(f"{ratio:.2f}x" for ratio in energy.ratios(name).values()),
        ]
        for name, form in energy.forms.items()
    ]
    even = [f"break-even firing rate in {energy.schedule} (it is {energy.firing_rate():.3f})", ""]
    table(["form", "images", *energy.prices], [*rows, [*even, *energy.break_even().values()]])
    if lost := [name for name, ratio in energy.ratios().items() if ratio < 1]:
        say(f"In {energy.schedule}, spikes cost more than the dense network at: {', '.join(lost)}.")
    say(NOTE)


def fail_on(problems: Iterable[str | None]) -> None:
    """Name the inputs that were left out, and exit with 1 if there are any."""
    if found := [problem for problem in problems if problem]:
        print(*(f"error: {printable(problem)}" for problem in found), sep="\n", file=sys.stderr)
        raise typer.Exit(1)


def _cell(value: Any) -> str:
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.3f}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value or "")
