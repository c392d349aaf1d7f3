"""Spreading work over the processes that `torchrun` starts. One process needs no set-up."""

import atexit
import os
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from neurodet.data.dataset import Sample
from neurodet.detection.evaluation import Outcome, outcomes
from neurodet.detection.model import Model
from neurodet.detection.options import RunOptions
from neurodet.detection.selection import Selection
from neurodet.devices import usable_gpu

MOST_WORKERS = 8


@dataclass(frozen=True)
class Cluster:
    rank: int
    world: int
    device: torch.device
    group: Any = None
    """The processes' group for tensors on GPUs."""

    @classmethod
    def join(cls) -> Cluster:
        world, local = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("LOCAL_RANK", 0))
        cuda = torch.cuda.device_count() >= _neighbours() and usable_gpu(local)
        if world > 1:
            if not dist.is_initialized():
                dist.init_process_group("gloo")
                atexit.register(dist.destroy_process_group)
            votes = [cuda] * world
            dist.all_gather_object(votes, cuda)
            cuda = all(votes)
        rank = dist.get_rank() if world > 1 else 0
        if not cuda:
            return cls(rank, world, torch.device("cpu"))
        torch.cuda.set_device(local)
        group = dist.new_group(backend="nccl") if world > 1 else None
        return cls(rank, world, torch.device("cuda", local), group)

    @property
    def workers(self) -> int:
        """The processes that prepare batches for a GPU: its share of the cores.

        `OMP_NUM_THREADS` is no guide, because `torchrun` sets it to 1.
        """
        share = max(1, (os.process_cpu_count() or 1) // _neighbours())
        return min(MOST_WORKERS, share) if self.device.type == "cuda" else 0

    def average(self, tensors: list[torch.Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.world > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(flat, group=self.group)
            means = (flat / self.world).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def outcomes(
        self, model: Model, samples: tuple[Sample, ...], selection: Selection, options: RunOptions
    ) -> list[Outcome]:
        """Each process runs a share of the samples, and all receive every result, in order."""
        shares = [
            outcomes(model, samples[self.rank :: self.world], selection, options)
        ] * self.world
        if self.world > 1:
            dist.all_gather_object(shares, shares[0])
        return [shares[i % self.world][i // self.world] for i in range(len(samples))]


def _neighbours() -> int:
    """How many of the job's processes run on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))
