"""Batches of augmented frames. Each depends only on the seed and the step."""

import sys
from collections.abc import Generator

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from neurodet.nn.model import as_pixels
from neurodet.training.augment import Augmenter

Batch = tuple[Tensor, Tensor]
"""Pixels [N, 3, H, W], and objects as rows of image, category, x1, y1, x2, y2."""


class Batches(Dataset[Batch]):
    """Pass after pass over the data. Of several processes, each takes its share of every batch."""

    def __init__(
        self, augment: Augmenter, batch: int, seed: int, rank: int = 0, world: int = 1
    ) -> None:
        self.augment, self.seed, self.share = augment, seed, slice(rank, None, world)
        self.size = world * max(2, batch // world)
        self.per_epoch = max(1, len(augment.dataset) // self.size)

    def __getitem__(self, step: int) -> Batch:
        epoch, position = divmod(step, self.per_epoch)
        order = np.random.default_rng((self.seed, epoch)).permutation(len(self.augment.dataset))
        indices = np.resize(order, (self.per_epoch, self.size))[position, self.share]
        frames, objects = [], []
        for n, index in enumerate(indices.tolist()):
            random = np.random.default_rng((self.seed, epoch, position, index))
            frame, found = self.augment(index, random)
            frames.append(frame)
            objects.append(np.c_[np.full(len(found), n), found])
        return as_pixels(frames), torch.from_numpy(np.vstack(objects)).float()

    def stream(self, steps: range, workers: int) -> Generator[Batch]:
        """The batches of these steps, made in this process or ahead of time in `workers` others."""
        if workers:
            self.augment.preload(workers)
            cv2.setNumThreads(0)  # OpenCV's threads do not survive a fork
        # Any other start would copy the cached scenes, and run the user's script again.
        start = "fork" if workers and sys.platform == "linux" else None
        yield from DataLoader(
            self, batch_size=None, sampler=steps, num_workers=workers, multiprocessing_context=start
        )
