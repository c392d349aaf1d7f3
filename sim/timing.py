"""Timing a call, and the networks and inputs to time."""

import copy
import ctypes
import os
import re
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from neurodet.backends.model import SpikingModel
from neurodet.conversion.quantize import quantize
from neurodet.graph.architectures import ARCHITECTURES
from neurodet.showcase.scans import scan
from neurodet.training.start import fresh

NETWORKS = "yolo-lite:224,yolo-lite:416,yolov7-tiny:320,yolov7-tiny:640"
LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    """How far the resident memory rose."""
    result: object


def timed(call, seconds=0.4):
    """The median of at least three calls after a first, or the faster of two slow ones."""
    LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, times = _peak_megabytes(), []
    while len(times) < 2 or sum(times[1:]) < seconds or (len(times) < 4 and times[-1] < seconds):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    typical = statistics.median(times[1:]) if len(times) > 2 else min(times)
    time.sleep(0.05)  # thread pools spin for a while, and would slow whoever is next
    return Timing(typical, _peak_megabytes() - before, result)


def cell(peer, ours, batch):
    return f"{milliseconds(peer, batch)} ({peer.seconds / ours.seconds:.1f}×)"


def milliseconds(timing, batch):
    """For one image, to three figures."""
    return np.format_float_positional(timing.seconds / batch * 1e3, 3, fractional=False, trim="-")


def keep_freed_memory():
    """Stop glibc from returning large blocks, which costs PyTorch a page fault for each page."""
    trim_threshold, mmap_max = -1, -4
    LIBC.mallopt(trim_threshold, 2**31 - 1)
    LIBC.mallopt(mmap_max, 0)


def use_threads(count):
    os.environ["OMP_NUM_THREADS"] = str(count)
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def pixels(count, size):
    pictures = [cv2.resize(scan(seed)[0], (size, size)) for seed in range(count)]
    return np.ascontiguousarray(np.transpose(pictures, (0, 3, 1, 2)))


def detectors(architecture, size):
    """A float detector of full width with random weights and 12 classes, and its QCFS twin."""
    torch.manual_seed(0)
    floating = fresh(ARCHITECTURES[architecture]([str(i) for i in range(12)], size))

    def normalize(conv, inputs, unit):
        if norm := floating[conv.layer].norm:
            z = floating[conv.layer].unnormalized(inputs, unit, pool=False)
            norm.running_var, norm.running_mean = torch.var_mean(z, (0, 2, 3))

    with torch.no_grad():
        floating(torch.from_numpy(pixels(4, 160)), normalize)
    qcfs = copy.deepcopy(floating)
    qcfs.blueprint = qcfs.blueprint.spiking(4)
    for layer in qcfs.hidden:
        layer.set_ceiling(torch.tensor(2.4))
    return floating, qcfs


def spiking(qcfs):
    """With one threshold for each layer, which is all that SpikingJelly's neuron takes."""
    network = quantize(qcfs)[0]
    neurons = {
        name: replace(layer, threshold=np.full_like(layer.threshold, layer.threshold.min()))
        for name, layer in network.neurons.items()
    }
    return SpikingModel(replace(network, neurons=neurons))


def cases(networks, batches):
    """For each `architecture:size` and batch: a label, both forms of the network, and an input."""
    for network in networks.split(","):
        architecture, size = network.split(":")
        floating, qcfs = detectors(architecture, int(size))
        model = spiking(qcfs)
        for batch in map(int, batches.split(",")):
            yield [f"{architecture} {size}", batch], model, floating, pixels(batch, int(size))


def _peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
