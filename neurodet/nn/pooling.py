"""The 2x2 max-pool. PyTorch's takes a third of a YOLO-LITE training step in bfloat16 on a CPU."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor

from neurodet.jit import cached_njit


def halve(z: Tensor) -> Tensor:
    """`F.max_pool2d(z, 2)`, with the same gradient."""
    ours = z.is_cpu and z.dtype == torch.bfloat16 and z.shape[2] % 2 == z.shape[3] % 2 == 0
    return _Halve.apply(z) if ours else F.max_pool2d(z, 2)


class _Halve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, z: Tensor) -> Tensor:
        count, channels, height, width = z.shape
        largest, context.corners = _largest(_bits(z).reshape(-1, 2, width // 2, 2, channels))
        return _floats(largest.reshape(count, height // 2, width // 2, channels))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        count, channels, height, width = gradient.shape
        spread = _spread(_bits(gradient).reshape(context.corners.shape), context.corners)
        return _floats(spread.reshape(count, 2 * height, 2 * width, channels))


def _bits(values: Tensor) -> np.ndarray:
    """Channels last, and as integers, because numba has no bfloat16."""
    return values.detach().permute(0, 2, 3, 1).contiguous().view(torch.int16).numpy()


def _floats(bits: np.ndarray) -> Tensor:
    return torch.from_numpy(bits.transpose(0, 3, 1, 2)).view(torch.bfloat16)


@cached_njit()
def _largest(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's largest value, and the first of its four corners that has it."""
    rows, _, columns, _, channels = windows.shape
    largest = np.empty((rows, columns, channels), np.int16)
    corners = np.empty((rows, columns, channels), np.int8)
    for y, x in np.ndindex(rows, columns):
        for c in range(channels):
            best, corner = windows[y, 0, x, 0, c], 0
            for i in range(1, 4):
                other = windows[y, i // 2, x, i % 2, c]
                if _rank(other) > _rank(best):
                    best, corner = other, i
            largest[y, x, c], corners[y, x, c] = best, corner
    return largest, corners


@njit(inline="always")
def _rank(bits: np.int16) -> np.int16:
    """An integer that sorts as the float with these bits does."""
    return np.int16(-(bits & 0x7FFF) if bits < 0 else bits)


@cached_njit()
def _spread(gradient: np.ndarray, corners: np.ndarray) -> np.ndarray:
    rows, columns, channels = corners.shape
    windows = np.empty((rows, 2, columns, 2, channels), np.int16)
    for y, x in np.ndindex(rows, columns):
        for i in range(4):
            for c in range(channels):
                windows[y, i // 2, x, i % 2, c] = gradient[y, x, c] * (corners[y, x, c] == i)
    return windows
