"""From samples of any depth to bytes. A 16-bit file often uses only 10, 12 or 14 of its bits."""

import numpy as np

from neurodet.errors import NeurodetError

USUAL_BITS = (8, 10, 12, 14, 16, 24, 32)
SLACK = 0.1
"""How far, as a share of white, filtering may have pushed values out of their range."""
LEAST_PEAK = 16
"""Fractions that pass 1 but stay below this are in some unit other than grey levels."""


def to_bytes(samples: np.ndarray, white: float | None = None) -> np.ndarray:
    """`white` is the largest value that the file declares. The samples must bear it out."""
    if samples.dtype == np.uint8 and (white or 255) >= 255:
        return samples
    least, peak = float(samples.min()), float(samples.max())
    if not np.isfinite([least, peak]).all():
        raise NeurodetError("it has pixels that are not numbers")
    if white is None or not 0 < white >= peak:
        white = _usual_white(peak, fractional=samples.dtype.kind == "f")
    if white is None or least < -SLACK * white:
        raise NeurodetError(
            f"its pixels run from {least:g} to {peak:g}, so black and white are unknown: "
            "scale them to 0..1, or to 8 or 16 bits"
        )
    # Rounding down undoes both ways of widening a byte: shifting it, and scaling it to white.
    levels = white + 1 if white > 1 else white
    return (samples * np.float32(256 / levels)).clip(0, 255).astype(np.uint8)


def _usual_white(peak: float, fractional: bool) -> int | None:
    if fractional and peak < LEAST_PEAK:
        return 1 if peak <= 1 + SLACK else None
    room = 1 + SLACK if fractional else 1
    return next((2**bits - 1 for bits in USUAL_BITS if peak <= (2**bits - 1) * room), None)
