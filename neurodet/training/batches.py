"""Batches of augmented frames. Each depends only on the seed, the epoch and its position."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from neurodet.models.runner import as_pixels
from neurodet.training.augment import Augmenter

Batch = tuple[Tensor, Tensor]
"""Pixels [N, 3, H, W], and objects as rows of image, category, x1, y1, x2, y2."""


class Epoch(Dataset[Batch]):
    """One pass over the data. Of several processes, each takes its share of every batch."""

    def __init__(
        self, augment: Augmenter, batch: int, seed: int, epoch: int, rank: int = 0, world: int = 1
    ) -> None:
        self.augment, self.key = augment, (seed, epoch)
        count, batch = len(augment.dataset), world * max(2, batch // world)
        order = np.random.default_rng(self.key).permutation(count)
        self.indices = np.resize(order, (max(1, count // batch), batch))[:, rank::world]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> Batch:
        frames, objects = [], []
        for n, index in enumerate(self.indices[position].tolist()):
            frame, found = self.augment(index, np.random.default_rng((*self.key, position, index)))
            frames.append(frame)
            objects.append(np.c_[np.full(len(found), n), found])
        return as_pixels(frames), torch.from_numpy(np.vstack(objects)).float()

    def loader(self, workers: int) -> Iterable[Batch]:
        return DataLoader(self, batch_size=None, num_workers=workers)
