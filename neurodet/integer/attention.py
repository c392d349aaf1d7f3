"""Attention in integers, which the host computes. It does not spike.

In each head, with weights w over a key's channels, place i gets from the places j:

    score[j] = Σ w·query[i]·key[j]
    share[j] = SHARES[min((the largest score - score[j]) // divisor, 512)]
    current  = (256·Σ share[j]·value[j]) // Σ share[j]
"""

from types import ModuleType
from typing import Any

import numpy as np

PLACES_AN_OCTAVE = 32
SHARES = np.floor(2 ** (15 - np.arange(16 * PLACES_AN_OCTAVE + 1) / PLACES_AN_OCTAVE) + 0.25)
"""From 32,768 down to 0. No entry is near a tie, so every machine has the same."""
VALUE_GAIN = 256
LARGEST_WEIGHT = 2**15 - 1
PAIRS_AT_ONCE = 2**22


def attend(
    xp: ModuleType, inputs: list[Any], weight: Any, shares: Any, heads: int, divisor: int
) -> Any:
    """The current, [..., height, width, channels]. Arrays are float64, which is exact here."""
    *batch, height, width, _ = inputs[0].shape
    queries, keys, values = (
        x.reshape(*batch, height * width, heads, -1).swapaxes(-2, -3)
        for x in (inputs[0] * weight, *inputs[1:])
    )
    rows, parts = max(1, PAIRS_AT_ONCE // (heads * height * width)), []
    for start in range(0, height * width, rows):
        scores = _product(xp, queries[..., start : start + rows, :], keys.swapaxes(-1, -2))
        behind = _quotient(xp, xp.amax(scores, -1)[..., None] - scores, divisor)
        weights = shares[xp.asarray(behind.clip(0, len(shares) - 1), dtype=xp.int32)]
        parts.append(
            _quotient(xp, VALUE_GAIN * _product(xp, weights, values), weights.sum(-1)[..., None])
        )
    return xp.concatenate(parts, -2).swapaxes(-2, -3).reshape(inputs[2].shape)


def _product(xp: ModuleType, left: Any, right: Any) -> Any:
    """NumPy goes row by row, or its BLAS would wake threads that then spin beside the engine's."""
    return np.vecmat(left, right[..., None, :, :]) if xp is np else left @ right


def _quotient(xp: ModuleType, dividend: Any, divisor: Any) -> Any:
    """`//`, but faster. The half keeps it clear of whole numbers, however the division rounds."""
    return xp.floor((dividend + 0.5) / divisor)
