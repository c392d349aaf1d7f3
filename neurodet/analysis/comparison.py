"""Counting where two runs of a network differ."""

from dataclasses import dataclass, field

import numpy as np

from neurodet.graph.inference import Value


@dataclass
class Row:
    """One layer against one reference in one schedule, summed over the images."""

    against: str
    schedule: str
    layer: str
    neurons: int = 0
    spikes: int = 0
    differing: int = 0
    share: float = 1.0
    """Of the layer's neurons on all the images."""
    first: str = ""
    """Where the first difference lies."""

    def add(
        self,
        ours: np.ndarray,
        theirs: np.ndarray,
        value: Value,
        image: int,
        which: np.ndarray | None = None,
    ) -> None:
        """Compare spikes, [steps, neurons], or a head's sums, [neurons], of some or all neurons."""
        self.neurons += ours.shape[-1]
        self.spikes += int(np.abs(ours).sum(dtype=np.int64)) if ours.ndim == 2 else 0
        wrong = np.atleast_2d(ours != theirs)
        self.differing += int(np.count_nonzero(wrong.any(0)))
        if self.differing and not self.first:
            step, n = np.unravel_index(wrong.argmax(), wrong.shape)
            y, x, c = np.unravel_index(n if which is None else which[n], value.channels_last)
            mine, other = (np.atleast_2d(values)[step, n] for values in (ours, theirs))
            when = f"step {step}" if ours.ndim == 2 else "summed over the frame"
            self.first = (
                f"layer {self.layer}, channel {c}, row {y}, column {x}, {when}, image {image + 1}: "
                f"native has {mine} and {self.against} has {other} ({self.schedule})"
            )


@dataclass
class Verification:
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was sampled or left out."""

    @property
    def differences(self) -> int:
        return sum(row.differing for row in self.rows)

    @property
    def first_difference(self) -> str | None:
        return next((row.first for row in self.rows if row.differing), None)
