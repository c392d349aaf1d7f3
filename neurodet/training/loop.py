"""The training loop that `train` and `convert` share."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.nn.detector import Detector, Watcher
from neurodet.progress import track
from neurodet.training.augment import Augmenter
from neurodet.training.batches import Batches
from neurodet.training.cluster import Cluster
from neurodet.training.optimizer import Optimizer, mixed_precision
from neurodet.training.sparsity import SynapticLoad

Forward = Callable[[Watcher | None], list[Tensor]]
"""Runs the detector in training on the batch, with an optional watcher, and returns its heads."""
Objective = Callable[[Forward, Tensor, Tensor], dict[str, Tensor]]
"""From a forward pass, the pixels and the objects to named losses."""

WARMUP_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    epochs: int
    rate: float
    batch: int = 16
    sparsity: float = 0.0
    """The loss for one synaptic operation per multiply-accumulate of the dense network."""
    seed: int = 0

    def __post_init__(self) -> None:
        limits.check("the number of epochs", self.epochs, 100_000, least=0)
        limits.check("the batch size", self.batch, 4096, least=2)
        limits.check("the seed", self.seed, 2**64 - 1, least=0)
        if not (0 < self.rate < math.inf and 0 <= self.sparsity < math.inf):
            raise NeurodetError("the rate must be positive, and the sparsity not negative")


class Trainer:
    """Trains `detector`, and keeps a moving `average` of its weights, which is the result."""

    def __init__(
        self, detector: Detector, augment: Augmenter, objective: Objective, recipe: Recipe
    ) -> None:
        self.cluster = Cluster.join()
        self.detector = detector.to(self.cluster.device)
        self.augment, self.objective, self.recipe = augment, objective, recipe
        self.optimizer = Optimizer(detector)
        self.average = copy.deepcopy(detector).eval().requires_grad_(False)
        self.epoch = 0

    def epochs(self) -> Iterator[dict[str, float]]:
        """Train for the epochs that remain, and give the mean losses of each."""
        recipe, cluster = self.recipe, self.cluster
        batches = Batches(self.augment, recipe.batch, recipe.seed, cluster.rank, cluster.world)
        count, steps = batches.per_epoch, recipe.epochs * batches.per_epoch
        with closing(batches.stream(range(self.epoch * count, steps), cluster.workers)) as stream:
            while self.epoch < recipe.epochs:
                means: dict[str, float] = defaultdict(float)
                self.detector.train()
                for i in track(range(count), f"Epoch {self.epoch + 1}/{recipe.epochs}"):
                    losses = self.step(*next(stream), self.epoch * count + i, steps)
                    for name, value in losses.items():
                        means[name] += value / count
                cluster.average(_floats(self.average))
                self.epoch += 1
                yield dict(means)

    def step(self, pixels: Tensor, objects: Tensor, step: int, steps: int) -> dict[str, float]:
        """Take step number `step` of `steps`. The rate rises briefly, then falls to zero."""
        losses = self._losses(pixels.to(self.cluster.device), objects.to(self.cluster.device))
        torch.stack(list(losses.values())).sum().backward()
        parameters = list(self.detector.parameters())
        self.cluster.average([p.grad for p in parameters if p.grad is not None])
        if not torch.nn.utils.clip_grad_norm_(parameters, 50.0, foreach=True).isfinite():
            raise NeurodetError(
                f"the loss or its gradient is not a number in epoch {self.epoch + 1}; "
                "try a lower learning rate"
            )
        warmup = min(1, (step + 1) / min(WARMUP_STEPS, steps / 10))
        self.optimizer.step(self.recipe.rate * warmup * (1 - step / steps))
        share = max(10 / (step + 10), min(1, 40 / steps))
        torch._foreach_lerp_(_floats(self.average), _floats(self.detector), share)
        return {name: loss.item() for name, loss in losses.items()}

    def _losses(self, pixels: Tensor, objects: Tensor) -> dict[str, Tensor]:
        load = SynapticLoad(self.detector.graph)
        watchers: list[Watcher] = [load] if self.recipe.sparsity else []

        def forward(watch: Watcher | None) -> list[Tensor]:
            def watch_all(*seen: Any) -> None:
                for watcher in filter(None, (*watchers, watch)):
                    watcher(*seen)

            with mixed_precision(pixels.device):
                return self.detector(pixels, watch_all)

        losses = self.objective(forward, pixels, objects)
        return losses | ({"spikes": self.recipe.sparsity * load.total} if watchers else {})

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "weights": self.detector.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]
        self.detector.load_state_dict(state["weights"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])


def _floats(detector: Detector) -> list[Tensor]:
    return [t.data for t in (*detector.parameters(), *detector.buffers()) if t.is_floating_point()]
