"""The sizes of a data set's objects, to which a head format fits itself."""

import numpy as np

from neurodet.training.augment import Augmenter
from neurodet.training.batches import Batches

BATCHES, ENOUGH_BOXES = 40, 20_000


def sample_sizes(augment: Augmenter) -> np.ndarray:
    """The widths and heights of some boxes, as training will see them."""
    batches, sizes = Batches(augment, 16, seed=0), np.zeros((0, 2), np.float32)
    for step in range(BATCHES):
        objects = batches[step][1].numpy()
        sizes = np.vstack([sizes, objects[:, 4:] - objects[:, 2:4]])
        if len(sizes) >= ENOUGH_BOXES:
            break
    return sizes[:: 1 + len(sizes) // (2 * ENOUGH_BOXES)]
