"""A fast model for Lava's stock Conv Process, whose own calls SciPy for each pair of channels."""

import threading
from functools import cached_property

import numpy as np
from lava.proc.conv.models import PyConvModelFixed
from numpy.lib.stride_tricks import sliding_window_view

TURNS = threading.Semaphore(4)
"""Hundreds of models run as threads, and BLAS has buffers for only so many callers."""


class FastConvModel(PyConvModelFixed):
    """Ports are (W, H, C), and the weight is [out, x, y, in] with its kernel flipped."""

    a_buf: np.ndarray

    @cached_property
    def filters(self) -> np.ndarray:
        rows = self.weight[:, ::-1, ::-1].reshape(self.groups.item(), -1, self.weight[0].size)
        return np.ascontiguousarray(rows.transpose(0, 2, 1), np.float32)

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)
        spikes = self.s_in.recv()
        with TURNS:
            self.a_buf = self._convolve(spikes)

    def _convolve(self, x: np.ndarray) -> np.ndarray:
        x = (x if self.num_message_bits.item() else x != 0).astype(np.float32)
        x = np.pad(x, (*((side, side) for side in self.padding), (0, 0)))
        x = x.reshape(*x.shape[:2], len(self.filters), -1)
        windows = sliding_window_view(x, self.kernel_size, (0, 1))  # type: ignore[call-overload]
        windows = windows[:: self.stride[0], :: self.stride[1]]
        patches = windows.transpose(2, 0, 1, 4, 5, 3).reshape(
            len(self.filters), -1, self.weight[0].size
        )
        # Sums stay within 24 bits, so float32 holds them exactly.
        sums = (patches @ self.filters).transpose(1, 0, 2).astype(np.int32, order="C")
        return sums.reshape(self.a_out.shape)
