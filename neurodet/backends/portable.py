"""The PyTorch backend, for CUDA and for CPUs without AVX2."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from neurodet.backends.arrays import ArrayStepper
from neurodet.backends.base import Job, Outputs
from neurodet.backends.circuit import gather
from neurodet.backends.direct import DirectBackend
from neurodet.graph.nodes import IMAGE
from neurodet.threads import batched

BATCH_PIXELS = {"cuda": 16 * 640 * 640, "cpu": 1}


class TorchBackend(DirectBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.stepper = ArrayStepper(self.part, torch, device=device)
        self.batch = max(1, BATCH_PIXELS[device] // (job.height * job.width))

    def compute(self, frames: Iterable[np.ndarray]) -> Iterator[Outputs]:
        job = self.part.job
        for batch in batched(frames, self.batch):
            steps = (
                self.stepper.step(step, {} if step else {IMAGE: np.stack(batch)})
                for step in range(job.schedule.steps)
            )
            outputs = gather(job, steps)
            for i in range(len(batch)):
                yield {name: values[..., i, :, :, :] for name, values in outputs.items()}
