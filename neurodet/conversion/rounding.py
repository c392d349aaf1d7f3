"""Scaling and rounding one layer's weights.

Weights are [channels, inputs, kernel, kernel] and `x` is what they read.
"""

from dataclasses import dataclass

import numpy as np

from neurodet.graph.inference import Value
from neurodet.integer.network import (
    LARGEST_CEILING,
    LARGEST_SUM,
    TABLE_SIZE,
    Neurons,
    Readout,
    by_weight,
    current_range,
    largest_current,
)
from neurodet.targets.netx.target import Target

WEIGHT = 127


@dataclass(frozen=True)
class Loss:
    """What rounding did to a layer."""

    error: float
    """‖ΔW‖ / ‖W‖ of its median channel."""
    limit: str
    """What most often kept its channels from a finer scale."""


def round_neurons(
    weight: np.ndarray, bias: np.ndarray, x: Value, levels: int, target: Target
) -> tuple[np.ndarray, Neurons, Loss]:
    """Integer neurons whose count is `clip(floor(W·x + b + 1/2), 0, L)`, as nearly as can be."""
    least, most = (np.floor(bias + end + 0.5) for end in current_range(weight, x))
    # A channel that no input can move needs no weights, however odd its values are.
    constant = least.clip(0, levels) == most.clip(0, levels)
    weight, bias = weight * ~_column(constant), np.where(constant, least.clip(0, levels), bias)

    centre = bias + 0.5 - (levels + 1) / 2
    with np.errstate(divide="ignore"):
        ceilings = {
            "8-bit weights": WEIGHT / np.abs(weight).max((1, 2, 3)),
            f"currents up to {target.current:,}": target.current / largest_current(weight, x),
            f"biases up to {target.bias:,}": target.bias / (np.abs(centre) + (levels + 1) / 2),
        }
    scale = np.min(list(ceilings.values()), 0)
    integers, offset = np.zeros(weight.shape, np.int8), np.zeros(len(weight), np.int64)
    threshold, pending = np.ones_like(offset), np.ones_like(constant)
    while pending.any():
        # Below a scale of 1 the steps have to widen, which they do about the middle one.
        scale = np.where(scale < 1, scale, np.floor(scale))
        threshold = np.maximum(scale, 1).astype(np.int64)
        integers[pending] = _round(weight[pending] * _column(scale[pending]))
        middle = np.floor(scale * centre + threshold * (levels + 1) / 2).astype(int)
        offset = middle - threshold // 2
        pending = largest_current(integers, x) > target.current
        pending |= target.largest_biases(Neurons(offset, threshold), levels) > target.bias
        scale[pending] *= 0.98
    neurons = Neurons(offset.astype(np.int32), threshold.astype(np.int32))
    return integers, neurons, _loss(weight, integers / _column(threshold), ceilings)


def round_staircase(
    weight: np.ndarray, bias: np.ndarray, x: Value, domain: np.ndarray, target: Target
) -> tuple[np.ndarray, np.ndarray, Loss]:
    """Integer weights, and each channel's scale, with room for a table over its `domain`."""
    largest_threshold = LARGEST_CEILING // (TABLE_SIZE - 1) - 1
    ceilings = _sum_ceilings(weight, x, target.current) | {
        "thresholds": largest_threshold * (TABLE_SIZE - 1) / (domain[1] - domain[0] + 1e-30),
        "biases": (LARGEST_SUM - 1) / (np.abs(bias - domain[0]) + 1e-30),
    }
    scale = np.min(list(ceilings.values()), 0)
    integers = _round(weight * _column(scale))
    return integers, scale, _loss(weight, integers / _column(scale), ceilings)


def round_readout(
    weight: np.ndarray, bias: np.ndarray, x: Value, target: Target
) -> tuple[np.ndarray, Readout, Loss]:
    ceilings = _sum_ceilings(weight, x, target.readout)
    scale = np.min(list(ceilings.values()), 0)
    integers = _round(weight * _column(scale))
    readout = Readout((bias * scale).astype(np.float32), (1 / scale).astype(np.float32))
    return integers, readout, _loss(weight, integers / _column(scale), ceilings)


def _sum_ceilings(weight: np.ndarray, x: Value, limit: int) -> dict[str, np.ndarray]:
    # Rounding adds under 1 to each weight.
    room = limit - by_weight(weight, np.maximum(x.peak, -x.low)).sum(1).max()
    return {
        "8-bit weights": WEIGHT / np.maximum(np.abs(weight).max((1, 2, 3)), 1e-12),
        f"sums up to {limit:,}": room / np.maximum(largest_current(weight, x), 1e-12),
    }


def _round(weight: np.ndarray) -> np.ndarray:
    """Round up the largest fractions, as many as keep the sum of each kernel and of each filter.

    Neighbouring inputs are alike and never negative, so errors that sum to zero mostly cancel.
    """
    area = weight[0, 0].size
    kernels = weight.reshape(len(weight), -1, area if area > 1 else weight.shape[1])
    floors = np.floor(kernels)
    fractions = kernels - floors
    running_ups = fractions.sum(2).cumsum(1).round()
    ups = np.diff(running_ups, axis=1, prepend=0)
    ranks = np.argsort(np.argsort(-fractions, 2), 2)
    rounded = floors + (ranks < ups[..., None])
    return rounded.clip(-WEIGHT, WEIGHT).astype(np.int8).reshape(weight.shape)


def _loss(weight: np.ndarray, rounded: np.ndarray, ceilings: dict[str, np.ndarray]) -> Loss:
    norms, errors = (
        np.linalg.norm(w.reshape(len(w), -1), axis=1) for w in (weight, rounded - weight)
    )
    live = norms > 0
    tightest = np.argmin(list(ceilings.values()), 0)[live]
    limit = list(ceilings)[np.bincount(tightest, minlength=1).argmax()]
    return Loss(float(np.median(errors[live] / norms[live])) if live.any() else 0.0, limit)


def _column(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, 1, 1, 1)
