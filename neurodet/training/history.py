"""A training run's curves, as a CSV file and a picture."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

from neurodet.files import atomic

SCORES = ("map50", "map50_95", "f1")

Row = dict[str, float]


def write_history(rows: list[Row], folder: Path) -> None:
    """Write `history.csv`. Epochs that were not scored leave the score columns empty."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with atomic(folder / "history.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({key: f"{value:.5g}" for key, value in row.items()} for row in rows)


def plot_history(rows: list[Row], folder: Path) -> None:
    losses = [column for column in rows[0] if column not in ("epoch", "seconds", *SCORES)]
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = (("Training loss", losses), ("Validation", SCORES))
    for axes, (title, columns) in zip(figure.subplots(1, 2), panels, strict=True):
        for column in columns:
            known = [row for row in rows if column in row]
            axes.plot([r["epoch"] for r in known], [r[column] for r in known], ".-", label=column)
        axes.set(title=title, xlabel="epoch")
        axes.legend()
    with atomic(folder / "history.png") as draft:
        figure.savefig(draft)
