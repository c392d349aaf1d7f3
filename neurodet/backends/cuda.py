"""A step of `graded` or `rate` on an NVIDIA GPU: one Triton kernel for each layer.

The kernel is a convolution on the integer tensor cores, with the neurons behind it.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from neurodet.backends.arrays import ArrayStepper
from neurodet.backends.parts import Part
from neurodet.graph.nodes import IMAGE, Conv, Pool

PLACES = 64
"""How many output pixels one program computes."""


@triton.jit(do_not_specialize=["places", "height", "width", "levels", "gain", "first"])
def _layer(  # type: ignore[no-untyped-def]
    inputs, weights, offsets, biases, thresholds, potentials, outputs,
    places, height, width, channels, levels, gain, first,
    mode: tl.constexpr, depth: tl.constexpr, kernel: tl.constexpr, stride: tl.constexpr,
    tile_places: tl.constexpr, tile_channels: tl.constexpr, tile_taps: tl.constexpr,
):  # fmt: skip
    place = tl.program_id(0) * tile_places + tl.arange(0, tile_places)[:, None]
    channel = tl.program_id(1) * tile_channels + tl.arange(0, tile_channels)[None, :]
    rows, columns = (height - 1) // stride + 1, (width - 1) // stride + 1
    frame, real = place // (rows * columns), channel < channels
    top = place // columns % rows * stride - kernel // 2
    left = place % columns * stride - kernel // 2

    # Tensor cores take signed bytes, so inputs are lowered by 128, and `offsets` makes up for it.
    taps: tl.constexpr = kernel * kernel * depth
    current = tl.zeros((tile_places, tile_channels), tl.int32)
    for start in range(0, taps, tile_taps):
        tap = start + tl.arange(0, tile_taps)
        y, x = top + tap[None, :] // (kernel * depth), left + tap[None, :] // depth % kernel
        inside = (place < places) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        address = ((frame * height + y) * width + x) * depth + tap[None, :] % depth
        seen = (tl.load(inputs + address, inside, 0) ^ 128).to(tl.int8, bitcast=True)
        weight = tl.load(weights + channel * taps + tap[:, None], real & (tap[:, None] < taps), 0)
        current = tl.dot(seen, weight, current, out_dtype=tl.int32)
    current += tl.load(offsets + channel, real, 0)

    neuron, live = place * channels + channel, (place < places) & real
    if mode == "current":
        tl.store(outputs + neuron, current, live)
    else:
        drive = gain * current + tl.load(biases + channel, real, 0)
        threshold = tl.load(thresholds + channel, real, 1)
        if mode == "graded":
            spikes = tl.minimum(tl.maximum(drive + threshold // 2, 0) // threshold, levels)
        else:
            threshold *= levels
            held = tl.load(potentials + neuron, live, 0)
            potential = tl.where(first == 1, threshold // 2, held) + drive
            spikes = (potential >= threshold).to(tl.int32)
            tl.store(potentials + neuron, potential - spikes * threshold, live)
        tl.store(outputs + neuron, spikes.to(tl.uint8), live)


class CudaStepper(ArrayStepper):
    """Arrays are [frames, height, width, channels]."""

    def __init__(self, part: Part, device: str) -> None:
        super().__init__(part, torch, device=device)
        self.weights = {n: w.T.contiguous().to(torch.int8) for n, w in self.weights.items()}
        self.offsets = {n: 128 * w.sum(1, dtype=torch.int32) for n, w in self.weights.items()}

    def _current(self, node: Conv, x: Tensor) -> Tensor:
        return self._launch(node, x, "current", 0)

    def _fire(self, node: Conv, x: Tensor | None, step: int) -> Tensor:
        if x is not None:
            self.state[node.name, "input"] = x
        return self._launch(node, self.state[node.name, "input"], self.schedule.name, step)

    def _pooled(self, node: Pool, counts: Tensor) -> Tensor:
        planes, window = (
            counts.permute(0, 3, 1, 2).float(),
            (node.kernel, node.stride, node.padding),
        )
        if node.kind == "max":
            pooled = F.max_pool2d(planes, *window)
        else:
            pooled = F.avg_pool2d(planes, *window, divisor_override=1)
        return pooled.permute(0, 2, 3, 1).int()

    def _launch(self, node: Conv, x: Tensor, mode: str, step: int) -> Tensor:
        name, levels, (frames, height, width, depth) = node.name, self.network.levels, x.shape
        dtype = torch.int32 if mode == "current" else torch.uint8
        outputs = x.new_empty((frames, *self.part.port_shape(name)), dtype=dtype)
        if mode == "rate" and step == 0:
            self.state[name, "firing"] = torch.empty_like(outputs, dtype=torch.int32)
        gain = levels if mode == "rate" and IMAGE not in node.sources else 1
        places, tile = outputs.numel() // node.channels, 32 if node.channels <= 32 else 64
        _layer[triton.cdiv(places, PLACES), triton.cdiv(node.channels, tile)](
            x.contiguous(), self.weights[name], self.offsets[name],
            *self.neurons.get(name, (None, None)), self.state.get((name, "firing")), outputs,
            places, height, width, node.channels, levels, gain, int(step == 0),
            mode, depth, node.kernel, node.stride,
            PLACES, tile, 32 if depth * node.kernel**2 <= 32 else 128,
            enable_fp_fusion=False,  # there are no floats, but Triton warns if this is unset
        )  # fmt: skip
        return outputs
