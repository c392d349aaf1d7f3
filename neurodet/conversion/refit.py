"""Refitting one layer's weights to the counts that it will really see."""

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet.conversion.rounding import WEIGHT
from neurodet.graph.window import Window

PATCHES_A_WEIGHT, LEAST_PATCHES = 12, 4000
EVEN = 0.1
"""The share of places that are drawn evenly."""
DAMPING = 0.02

Places = tuple[Tensor, ...]
"""The image, row and column of some of a layer's outputs."""


def some_places(
    window: Window, x: Tensor, salience: Tensor, fan_in: int, random: torch.Generator
) -> Places:
    """Most are drawn by salience, or the fit would serve the background and not the objects."""
    grid = window.rows.outputs(x.shape[2]), window.columns.outputs(x.shape[3])
    weights = F.interpolate(salience[:, None], grid).flatten().double().sqrt()
    totals = (weights + EVEN * weights.mean()).cumsum(0)
    count = min(LEAST_PATCHES + PATCHES_A_WEIGHT * fan_in, 2 * len(totals))
    marks = (torch.arange(count) + torch.rand(count, generator=random)) / count * totals[-1]
    return torch.unravel_index(
        torch.searchsorted(totals, marks).clamp(max=len(totals) - 1), (len(x), *grid)
    )


def patches(
    window: Window, inputs: list[Tensor], unit: Tensor, places: Places, groups: int
) -> Tensor:
    """What those outputs read, in real units, as [groups, places, weights of a filter]."""
    (n, y, x), found = places, []
    for values in inputs:
        windows = F.pad(values, window.padding) if any(window.padding) else values
        for dimension, axis in enumerate(window.axes, 2):
            windows = windows.unfold(dimension, axis.span, axis.stride)[..., :: axis.dilation]
        found.append(windows[n, :, y, x])
    real = torch.stack(found, 2).flatten(1, 2) * unit.view(-1, 1, 1)
    return real.reshape(len(n), groups, -1).transpose(0, 1)


def refit(
    weight: Tensor, bias: Tensor, wanted: Tensor, seen: Tensor, ridge: float, unit: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The weight and bias that make of `seen` what the given ones make of `wanted`.

    With the `unit` of its inputs, the weights also come to lie on 8-bit integers.
    """
    groups, count, fan_in = seen.shape
    filters = weight.reshape(groups, -1, fan_in)
    error, mean = wanted.sub_(seen) @ filters.mT, seen.mean(1, keepdim=True)
    seen -= mean
    gram = (seen.mT @ seen).double()
    # The ridge pulls towards the float weights, and harder when there are few patches.
    pull = ridge * (1 + 10 * fan_in / count)
    fitted = (
        filters + torch.linalg.solve(_damped(gram, pull), (seen.mT @ error).double()).mT.float()
    )
    if unit is not None:
        units = unit.repeat_interleave(weight[0, 0].numel()).view(groups, 1, fan_in)
        fitted = _on_the_grid(fitted * units, _damped(gram, DAMPING) / (units.mT * units)) / units
    drift = error.mean(1, keepdim=True) - mean @ (fitted - filters).mT
    return fitted.reshape(weight.shape), bias + drift.flatten()


def _damped(gram: Tensor, pull: float) -> Tensor:
    diagonal = gram.diagonal(dim1=1, dim2=2)
    return gram + torch.diag_embed(
        pull * (diagonal + 1e-4 * diagonal.mean(1, keepdim=True)) + 1e-12
    )


def _on_the_grid(filters: Tensor, gram: Tensor) -> Tensor:
    """Round one weight at a time, and let the others make up for it (Frantar et al., ICLR 2023)."""
    largest, where = filters.abs().max(2, keepdim=True)
    step = largest.clamp(min=1e-30) / WEIGHT
    # Reversed, the Cholesky factor tells how each weight's error is best passed to those before it.
    lower = torch.linalg.cholesky(gram.flip(1, 2)).flip(1, 2)
    shares = (lower / lower.diagonal(dim1=1, dim2=2)[:, None]).float().mT.contiguous()
    wanted = (filters / step).mT.contiguous()
    errors = torch.zeros_like(wanted)
    for i in range(wanted.shape[1]):
        made_up = wanted[:, i : i + 1] + shares[:, i : i + 1, :i] @ errors[:, :i]
        errors[:, i : i + 1] = wanted[:, i : i + 1] - made_up.round().clamp(-WEIGHT, WEIGHT)
    # The largest weight stays the largest, so that quantizing finds this grid again.
    return ((wanted - errors).mT.round() * step).scatter(2, where, filters.gather(2, where))
