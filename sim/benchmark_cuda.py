"""Time `--backend torch` on a GPU beside its peers there, from host pixels to host heads.

Each peer is timed as it comes, and replayed as a CUDA graph. Times are medians, in ms an image.
Then a training step is timed in both ways.
"""

from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import peers
import torch
import typer
from common import print_table
from timing import (
    NETWORKS,
    cases,
    cell,
    detectors,
    keep_freed_memory,
    milliseconds,
    timed,
    training_step,
)

from neurodet.graph.architectures import ARCHITECTURES
from neurodet.showcase.scans import write_scans


def row(model, x, peer, **how):
    ours = timed(partial(model.heads, x, backend="torch", **how), 0.2)
    for mine, native in zip(ours.result, model.heads(x, **how), strict=True):
        np.testing.assert_array_equal(mine, native)
    times = [timed(partial(peer(replayed=replayed), x), 0.2) for replayed in (False, True)]
    pairs = zip(ours.result, times[-1].result, strict=True)
    same = "yes" if all(np.array_equal(*pair) for pair in pairs) else "no"
    return [milliseconds(ours, len(x)), *(cell(t, ours, len(x)) for t in times), same]


def inference(networks, batches, steps):
    exact, rates = [], []
    for label, model, floating, x in cases(networks, batches):
        ann = partial(peers.pytorch, peers.FloatAnn(floating), device="cuda", dtype=torch.half)
        exact.append(label + row(model, x, ann)[:-1])
        jelly = partial(peers.rate, model.network, steps, peers.spikingjelly_neurons, "cuda")
        rates.append(label + row(model, x, jelly, schedule="rate", steps=steps))
    print_table(["Network", "Batch", "`exact`", "PyTorch, float16", "As a graph"], exact)
    print_table(["Network", "Batch", "`rate`", "SpikingJelly", "As a graph", "Same heads"], rates)


def training(data):
    rows = []
    for architecture, taught in product(ARCHITECTURES, (False, True)):
        times = []
        for replayed in (True, False):
            floating, qcfs = detectors(architecture, 224)
            times.append(training_step(qcfs, data, floating if taught else None, replayed))
        label = [architecture, "yes" if taught else "no"]
        rows.append([*label, milliseconds(times[0], 1), cell(times[1], times[0], 1)])
    print_table(["QCFS at 224", "Teacher", "Step of 16, ms", "Without the graph"], rows)


def main(networks: str = NETWORKS, batches: str = "1,16", steps: int = 8) -> None:
    keep_freed_memory()
    print(torch.cuda.get_device_name(), "\n")
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        inference(networks, batches, steps)
    with TemporaryDirectory() as folder:
        training(write_scans(Path(folder), train=16, val=1))


typer.run(main)
