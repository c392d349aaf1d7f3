"""The QCFS activation (Bu et al., ICLR 2022): λ/L · clip(floor(z·L/λ + 1/2), 0, L)."""

import torch
import torch.nn.functional as F


def qcfs_counts(steps: torch.Tensor, levels: int) -> torch.Tensor:
    """The spike count for `steps` = z·L/λ, with a straight-through gradient where 0 < z < λ.

    Scaled by λ/L this gives ∂/∂z = 1 and ∂/∂λ = (output - z)/λ inside that range, ∂/∂λ = 1
    above it, and no gradient below.
    """
    counts = F.hardtanh(steps, 0.0, float(levels))
    # Rounding behind autograd's back is the straight-through estimator, at no cost in backward.
    counts.data.add_(0.5).floor_()
    return counts
