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


@dataclass(frozen=True)
class Cluster:
    rank: int
    world: int
    device: torch.device

    @classmethod
    def join(cls) -> "Cluster":
        world, local = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("LOCAL_RANK", 0))
        cuda = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if cuda:
            torch.cuda.set_device(local)
        if world > 1 and not dist.is_initialized():
            dist.init_process_group("nccl" if cuda else "gloo")
            atexit.register(dist.destroy_process_group)
        device = torch.device("cuda", local) if cuda else torch.device("cpu")
        return cls(dist.get_rank() if world > 1 else 0, world, device)

    def average(self, tensors: list[torch.Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.world > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(flat)
            means = (flat / self.world).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def outcomes(self, model: Model, samples: tuple[Sample, ...], **how: Any) -> list[Outcome]:
        """Each process runs a share of the samples, and all receive every result, in order."""
        shares = [outcomes(model, samples[self.rank :: self.world], **how)] * self.world
        if self.world > 1:
            dist.all_gather_object(shares, shares[0])
        return [shares[i % self.world][i // self.world] for i in range(len(samples))]
