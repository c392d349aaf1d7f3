"""How a staircase rounds its activation to a count."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from neurodet import limits

PRICES = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)
"""Squared errors, in steps, that a channel can hold to be worth one spike fewer in `binary`."""
FINENESS = 16
ROW = FINENESS * limits.COUNT + 1


def rounded(steps: Tensor, thrift: Tensor | int, lowest: int, highest: int) -> Tensor:
    """The count with the least error plus price of its spikes. `thrift` says which price.

    At a price of 2, say, 6.9 becomes 8, and 1.4 silence. The gradient passes straight through.
    """
    counts = steps.clamp(lowest, highest)
    places = counts.detach().abs().mul_(FINENESS).int().add_(ROW * thrift)
    sizes = _best_sizes(steps.device)[places].to(steps.dtype)
    counts.data = sizes.copysign_(counts.data).clamp_(lowest, highest)
    return counts


@cache
def _best_sizes(device: torch.device) -> Tensor:
    values, sizes = (np.arange(ROW) + 0.5) / FINENESS, np.arange(limits.COUNT + 1)
    errors, spikes = np.subtract.outer(values, sizes) ** 2, np.bitwise_count(sizes).astype(float)
    best = np.concatenate([(errors + price * spikes).argmin(1) for price in PRICES])
    with torch.inference_mode(False):
        return torch.tensor(best, dtype=torch.float32, device=device)
