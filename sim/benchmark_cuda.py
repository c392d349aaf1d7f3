"""Time `--backend torch` on a GPU beside its peers there, from host pixels to host heads.

Each peer is timed as it comes, and replayed as a CUDA graph. Times are medians, in ms an image.
"""

from functools import partial

import numpy as np
import peers
import torch
import typer
from common import print_table
from timing import NETWORKS, cases, cell, keep_freed_memory, milliseconds, timed


def row(model, x, peer, **how):
    ours = timed(partial(model.heads, x, backend="torch", **how), 0.2)
    for mine, native in zip(ours.result, model.heads(x, **how), strict=True):
        np.testing.assert_array_equal(mine, native)
    times = [timed(partial(peer(replayed=replayed), x), 0.2) for replayed in (False, True)]
    pairs = zip(ours.result, times[-1].result, strict=True)
    same = "yes" if all(np.array_equal(*pair) for pair in pairs) else "no"
    return [milliseconds(ours, len(x)), *(cell(t, ours, len(x)) for t in times), same]


def main(networks: str = NETWORKS, batches: str = "1,16", steps: int = 8) -> None:
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    exact, rates = [], []
    for label, model, floating, x in cases(networks, batches):
        ann = partial(peers.pytorch, peers.FloatAnn(floating), device="cuda")
        exact.append(label + row(model, x, ann)[:-1])
        jelly = partial(peers.rate, model.network, steps, peers.spikingjelly_neurons, "cuda")
        rates.append(label + row(model, x, jelly, schedule="rate", steps=steps))
    print(torch.cuda.get_device_name(), "\n")
    print_table(["Network", "Batch", "`exact`", "PyTorch", "As a graph"], exact)
    print_table(["Network", "Batch", "`rate`", "SpikingJelly", "As a graph", "Same heads"], rates)


typer.run(main)
