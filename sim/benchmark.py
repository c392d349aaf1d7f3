"""Time the native engine beside its peers, on the same network, threads and input. Linux only.

It needs `pip install -e ".[benchmark]"`. Times are medians, in ms an image, through `heads`.
"""

from functools import partial

import numba
import numpy as np
import peers
import typer
from common import print_table
from timing import NETWORKS, cases, cell, keep_freed_memory, milliseconds, timed, use_threads

from neurodet.backends.native import simd
from neurodet.backends.native.access import DENSE
from neurodet.backends.native.layout import aligned
from neurodet.nn.model import TorchModel

PEER_MACS = 6e10
"""A batch's `rate` row is left out above this much work, for which a peer needs many GB."""
BLOCKS = simd.BLOCKS


@numba.njit
def dot_products(table, inputs, repeats):
    total = simd.zeros(BLOCKS)
    for _ in range(repeats):
        total = total + simd.dot(total, table, (0, 128, 32), 128, inputs, 0, DENSE)
    simd.store(total, table, 128, DENSE, 128)


def int8_peak():
    """One core's multiply-accumulates a second, on operands that stay in its first cache."""
    call = partial(dot_products, aligned(8192, np.int32), np.zeros(256, np.uint8), 20_000)
    return 20_000 * 128 * simd.PIXELS * BLOCKS * 64 / timed(call).seconds


def check(ours, theirs, tolerance=0.0):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(other, mine, rtol=tolerance, atol=tolerance)


def exact_row(model, floating, x, threads, compiled):
    """The peers compute the float ANN, so they are checked against our float detector."""
    ann, batch = peers.FloatAnn(floating), len(x)
    exported = peers.onnx_model(ann, x.shape)
    rivals = {
        "PyTorch": peers.pytorch(ann),
        "compiled": peers.pytorch(ann, compiled=True) if compiled else None,
        "ONNX Runtime": peers.onnx_runtime(exported, threads),
        "OpenCV": peers.opencv(exported),
    }
    expected = TorchModel(floating).heads(x[:1])
    times = {name: timed(partial(run, x)) for name, run in rivals.items() if run}
    for timing in times.values():
        check(expected, [head[:1] for head in timing.result], 1e-3)
    model.close()
    ours = timed(partial(model.heads, x))
    check(
        [head[:1] for head in ours.result], model.heads(x[:1], backend="numpy", schedule="graded")
    )
    cells = [cell(times[name], ours, batch) if name in times else "" for name in rivals]
    memory = f"{ours.megabytes:.0f} / {times['PyTorch'].megabytes:.0f}"
    return ours.seconds / batch, [milliseconds(ours, batch), *cells, memory]


def rate_row(model, x, steps):
    kinds = (peers.spikingjelly_neurons, peers.sinabs_neurons)
    times = [timed(partial(peers.rate(model.network, steps, kind), x)) for kind in kinds]
    model.close()
    ours = timed(partial(model.heads, x, schedule="rate", steps=steps))
    for timing in times:
        check(ours.result, timing.result)
    memory = f"{ours.megabytes:.0f} / {min(timing.megabytes for timing in times):.0f}"
    return [milliseconds(ours, len(x)), *(cell(t, ours, len(x)) for t in times), memory]


def main(
    networks: str = NETWORKS,
    batches: str = "1,16",
    threads: str = "1,2",
    steps: str = "4,8,32",
    compiled: bool = False,
) -> None:
    """--compiled adds torch.compile, which takes about a minute for each row."""
    counts, lengths = ([int(n) for n in text.split(",") if n] for text in (threads, steps))
    keep_freed_memory()
    peak = int8_peak()
    print(f"{simd.TARGET.feature}: the int8 peak is {peak / 1e9:.0f} GMAC/s a core\n")

    def threaded_cases():
        for label, model, floating, x in cases(networks, batches):
            macs = sum(floating.graph.macs.values())
            for count in counts:
                use_threads(count)
                yield [*label, count], model, floating, x, macs

    def exact_rows():
        for label, model, floating, x, macs in threaded_cases():
            seconds, row = exact_row(model, floating, x, label[2], compiled)
            yield [*label, *row, f"{macs / seconds / label[2] / peak:.0%}"]

    rate_rows = (
        [*label, t, *rate_row(model, x, t)]
        for label, model, _, x, macs in threaded_cases()
        for t in lengths
        if len(x) == 1 or t * len(x) * macs < PEER_MACS
    )
    label, memory = ["Network", "Batch", "Threads"], "MB, ours / peer"
    rivals = ["PyTorch", "torch.compile", "ONNX Runtime", "OpenCV"]
    print_table([*label, "`exact`", *rivals, memory, "Of peak"], exact_rows())
    print_table([*label, "T", "`rate`", "SpikingJelly", "Sinabs", memory], rate_rows)


typer.run(main)
