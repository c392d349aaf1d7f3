"""The PyTorch backend, for CUDA and for CPUs without AVX2."""

from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from itertools import batched
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from neurodet.backends.arrays.stepper import ArrayStepper
from neurodet.backends.base import Job, Outputs
from neurodet.backends.circuit import gather
from neurodet.backends.direct import DirectBackend
from neurodet.backends.parts import Part
from neurodet.devices import usable_gpu
from neurodet.errors import lacks_memory
from neurodet.graph.nodes import IMAGE
from neurodet.progress import note
from neurodet.text import first_line

CUDA_BATCH, CUDA_BATCH_NEURONS = 32, 200_000_000
MOST_RECORDED_STEPS = 64


_recording = Lock()
"""PyTorch records every CUDA graph on one stream, so threads take turns."""


class TorchBackend(DirectBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        cuda = usable_gpu()
        self.device = "cuda" if cuda else "cpu"
        self.stepper = (
            best_stepper(self.part, self.device)
            if cuda
            else ArrayStepper(self.part, torch, device=self.device)
        )
        self.batch = max(1, min(CUDA_BATCH, CUDA_BATCH_NEURONS // job.neurons)) if cuda else 1
        self.replays = cuda and not job.probes and job.schedule.steps <= MOST_RECORDED_STEPS
        self.recordings: dict[int, Callable[[Tensor], dict[str, Tensor]]] = {}

    def compute(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        for batch in batched(frames, self.batch):
            # The caller's modes must not leak in: its autocast would round the sums.
            with torch.inference_mode(), torch.autocast(self.device, enabled=False):
                outputs = (self._replay if self.replays else self._step)(batch)
            for i in range(len(batch)):
                yield {name: values[..., i, :, :, :] for name, values in outputs.items()}

    def _step(self, batch: tuple[np.ndarray, ...]) -> Outputs:
        job = self.part.job
        steps = (
            self.stepper.step(step, {} if step else {IMAGE: np.stack(batch)})
            for step in range(job.schedule.steps)
        )
        return gather(job, steps)

    def _replay(self, batch: tuple[np.ndarray, ...]) -> Outputs:
        """Batches are padded to a power of two, so that a few recordings serve them all."""
        size = min(self.batch, 1 << (len(batch) - 1).bit_length())
        pixels = torch.from_numpy(np.stack(batch + batch[: size - len(batch)]))
        if size not in self.recordings:
            self.recordings[size] = recorded(self._heads, pixels)
        return {name: head.cpu().numpy() for name, head in self.recordings[size](pixels).items()}

    def _heads(self, pixels: Tensor) -> dict[str, Tensor]:
        for step in range(self.part.job.schedule.steps):
            heads = self.stepper.advance(step, {} if step else {IMAGE: pixels})
        return heads


def best_stepper(part: Part, device: str) -> ArrayStepper:
    """Our own kernel, if the GPU suits it and Triton can build it, which takes a C compiler."""
    try:
        if find_spec("triton") and torch.cuda.get_device_capability() >= (8, 0):
            from neurodet.backends.arrays.cuda import CudaStepper

            stepper = CudaStepper(part, device)
            stepper.advance(0, {IMAGE: np.zeros((1, *part.value(IMAGE).channels_last), np.uint8)})
            return stepper
    except Exception as error:
        if lacks_memory(error):
            raise
        note(f"Triton cannot build its kernel, so plain PyTorch runs: {first_line(error)}")
    return ArrayStepper(part, torch, device=device)


def recorded[R](run: Callable[[Tensor], R], example: Tensor) -> Callable[[Tensor], R]:
    """`run` as a CUDA graph, which launches all its kernels at once. Calls share one result."""
    slot, graph = example.cuda(), torch.cuda.CUDAGraph()
    run(slot)  # kernels compile on first use, which cannot be recorded
    with _recording, torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = run(slot)

    def replay(pixels: Tensor) -> R:
        slot.copy_(pixels)
        graph.replay()
        return result

    return replay
