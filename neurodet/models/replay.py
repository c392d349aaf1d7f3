"""CUDA graphs. Our kernels are so short that launching them one by one takes most of the time."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

R = TypeVar("R")


class Replayed(Generic[R]):
    """Calls `run` on the GPU: plainly when the inputs' shapes are new, and then from a recording.

    `run` must not read from the GPU, nor depend on anything but tensors. A result holds until the
    next call.
    """

    def __init__(self, run: Callable[..., R]) -> None:
        self.run, self.stream, self.pool = run, torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.recordings: dict[tuple, tuple[list[Tensor], torch.cuda.CUDAGraph, R]] = {}

    def __call__(self, *inputs: Tensor) -> R:
        shapes = tuple(x.shape for x in inputs)
        if shapes in self.recordings:
            slots, graph, result = self.recordings[shapes]
            for slot, x in zip(slots, inputs, strict=True):
                slot.copy_(x)
            graph.replay()
            return result
        slots, graph = [x.to("cuda", copy=True) for x in inputs], torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            result = self.run(*slots)
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            self.recordings[shapes] = slots, graph, self.run(*slots)
        return result
