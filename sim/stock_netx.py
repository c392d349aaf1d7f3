"""Run an exported chain in untouched lava-dl: python stock_netx.py FILE IN.npy OUT.npy

IN is uint8 [N, 3, H, W], and OUT is the head, float32 [N, anchors·(5+classes), h, w]. This needs
only Lava, h5py and NumPy, on the Python 3.10 that Lava supports.
"""

import sys

import h5py
import numpy as np
from lava.lib.dl import netx
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import extractor, injector


def head_sums(path, frames):
    """Each conv takes one step, and the last only accumulates, modulo 24 bits on a chip."""
    net = netx.hdf5.Network(path, input_message_bits=8)
    if net.inp.shape != frames.shape[:0:-1]:
        sys.exit(f"{path} takes {net.inp.shape[::-1]}, not {frames.shape[1:]}")
    sender = injector.Injector(shape=net.inp.shape, buffer_size=2)
    receiver = extractor.Extractor(shape=net.out.shape, buffer_size=2)
    sender.out_port.connect(net.inp)
    net.out.connect(receiver.in_port)
    steps = len(frames) + len(net)
    ends = {sender: injector.PyLoihiInjectorModel, receiver: extractor.PyLoihiExtractorModel}
    config = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=ends)
    net.run(RunSteps(steps, blocking=False), config, {"pypy_channel_size": 2})
    totals = []
    for step in range(steps):
        sender.send(frames[min(step, len(frames) - 1)].T.astype(np.int32))
        totals.append(receiver.receive().T.astype(np.int64))
    net.wait()
    net.stop()
    return (np.diff(totals, axis=0)[-len(frames) :] + 2**23) % 2**24 - 2**23


def main(path, source, target):
    frames = np.load(source)
    if frames.dtype != np.uint8 or frames.ndim != 4:
        sys.exit(f"{source} must hold uint8 [N, 3, H, W]")
    with h5py.File(path) as file:
        depth = len(file["layer"]) - 1
        head = file["neurodet/layers"][file[f"layer/{depth}/node"][()]]
        bias, scale = head["bias"][()][:, None, None], head["scale"][()][:, None, None]
        most = file["neurodet/step_limit"][()] - depth
    runs = [head_sums(path, frames[i : i + most]) for i in range(0, len(frames), most)]
    np.save(target, (np.concatenate(runs).astype(np.float32) + bias) * scale)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
