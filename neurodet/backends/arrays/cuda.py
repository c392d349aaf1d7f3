"""A step of `graded` or `rate` on an NVIDIA GPU: one Triton kernel for each layer.

The kernel is a convolution on the integer tensor cores, with the neurons behind it.
"""

from typing import Literal

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from neurodet.backends.arrays.stepper import ArrayStepper
from neurodet.backends.parts import Part
from neurodet.errors import cannot, unhandled
from neurodet.graph.fusion import Layer, fuse
from neurodet.graph.nodes import AvgPool, Conv, Pool, Spike
from neurodet.integer.schedules import Exact, Graded, Rate

PLACES = 64
"""How many output pixels one program computes."""
Writes = Literal["currents", "counts", "spikes"]
"""What the kernel writes: for a head, in `graded`, and in `rate`."""


@triton.jit(
    do_not_specialize=["places", "height", "width", "rows", "columns", "levels", "gain", "first"]
)
def _layer(  # type: ignore[no-untyped-def]
    inputs, weights, offsets, biases, thresholds, potentials, outputs,
    places, height, width, rows, columns, channels, levels, gain, first,
    writes: tl.constexpr, depth: tl.constexpr,
    kernel_y: tl.constexpr, stride_y: tl.constexpr, pad_y: tl.constexpr, dilation_y: tl.constexpr,
    kernel_x: tl.constexpr, stride_x: tl.constexpr, pad_x: tl.constexpr, dilation_x: tl.constexpr,
    tile_places: tl.constexpr, tile_channels: tl.constexpr, tile_taps: tl.constexpr,
):  # fmt: skip
    place = tl.program_id(0) * tile_places + tl.arange(0, tile_places)[:, None]
    channel = tl.program_id(1) * tile_channels + tl.arange(0, tile_channels)[None, :]
    frame, real = place // (rows * columns), channel < channels
    top = place // columns % rows * stride_y - pad_y
    left = place % columns * stride_x - pad_x

    # Tensor cores take signed bytes, so inputs are lowered by 128, and `offsets` makes up for it.
    taps: tl.constexpr = kernel_y * kernel_x * depth
    current = tl.zeros((tile_places, tile_channels), tl.int32)
    for start in range(0, taps, tile_taps):
        tap = start + tl.arange(0, tile_taps)
        y = top + tap[None, :] // (kernel_x * depth) * dilation_y
        x = left + tap[None, :] // depth % kernel_x * dilation_x
        inside = (place < places) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        address = ((frame * height + y) * width + x) * depth + tap[None, :] % depth
        seen = (tl.load(inputs + address, inside, 0) ^ 128).to(tl.int8, bitcast=True)
        weight = tl.load(weights + channel * taps + tap[:, None], real & (tap[:, None] < taps), 0)
        current = tl.dot(seen, weight, current, out_dtype=tl.int32)
    current += tl.load(offsets + channel, real, 0)

    neuron, live = place * channels + channel, (place < places) & real
    if writes == "currents":
        tl.store(outputs + neuron, current, live)
    else:
        drive = gain * current + tl.load(biases + channel, real, 0)
        threshold = tl.load(thresholds + channel, real, 1)
        if writes == "counts":
            spikes = tl.minimum(tl.maximum(drive + threshold // 2, 0) // threshold, levels)
        else:
            held = tl.load(potentials + neuron, live, 0)
            potential = tl.where(first == 1, threshold // 2, held) + drive
            spikes = (potential >= threshold).to(tl.int32)
            tl.store(potentials + neuron, potential - spikes * threshold, live)
        tl.store(outputs + neuron, spikes.to(tl.uint8), live)


class CudaStepper(ArrayStepper):
    """Arrays are [frames, height, width, channels]."""

    def __init__(self, part: Part, device: str) -> None:
        super().__init__(part, torch, device=device)
        self.fused = fuse(part.nodes, may_pool=lambda _: False)
        self.offsets = {n: 128 * w.sum(1, dtype=torch.int32) for n, w in self.filters.items()}
        self.inputs: dict[str, Tensor] = {}
        """Those of the frame's first step, which alone has the image."""
        self.potentials: dict[str, Tensor] = {}

    def _compute_all(self, values: dict[str, Tensor], step: int) -> None:
        if step == 0:
            self.inputs = dict(values)
        values |= self.inputs
        for node in self.fused:
            inputs = [values[source] for source in node.sources]
            if not isinstance(node, Layer):
                values[node.name] = self._compute(node, inputs, step)
                continue
            sent = self._launch(node, inputs[0], step)
            values[node.name] = sent if node.neuron else self._accumulate(node.conv, sent, step)

    def _filters(self, conv: Conv) -> Tensor:
        weight = self.network.dense_weight(conv).transpose(0, 2, 3, 1).reshape(conv.channels, -1)
        return self._array(weight.copy(), torch.int8)

    def _pooled(self, pool: Pool, counts: Tensor) -> Tensor:
        window = pool.window
        planes = F.pad(counts.permute(0, 3, 1, 2).float(), window.padding)
        if isinstance(pool, AvgPool):
            pooled = F.avg_pool2d(planes, window.kernel, window.stride, divisor_override=1)
        else:
            pooled = F.max_pool2d(planes, window.kernel, window.stride)
        return pooled.permute(0, 2, 3, 1).int()

    def _launch(self, layer: Layer[Spike], x: Tensor, step: int) -> Tensor:
        conv, value, (frames, height, width, depth) = (
            layer.conv,
            self.part.value(layer.name),
            x.shape,
        )
        shape, (writes, gain) = (frames, *value.channels_last), self._mode(layer)
        outputs = x.new_empty(shape, dtype=torch.uint8 if layer.neuron else torch.int32)
        if writes == "spikes" and step == 0:
            self.potentials[layer.name] = x.new_empty(shape, dtype=torch.int32)
        neurons = self.neurons.get(layer.name)
        places, tile = outputs.numel() // conv.channels, 32 if conv.channels <= 32 else 64
        _layer[triton.cdiv(places, PLACES), triton.cdiv(conv.channels, tile)](
            x.contiguous(), self.filters[conv.name], self.offsets[conv.name],
            neurons and neurons.bias, neurons and neurons.threshold,
            self.potentials.get(layer.name), outputs,
            places, height, width, *value.grid, conv.channels,
            layer.neuron.levels if layer.neuron else 0, gain, int(step == 0), writes, depth,
            *(n for a in conv.window.axes for n in (a.size, a.stride, a.before, a.dilation)),
            PLACES, tile, 32 if depth * conv.window.area <= 32 else 128,
            enable_fp_fusion=False,  # there are no floats, but Triton warns if this is unset
        )  # fmt: skip
        return outputs

    def _mode(self, layer: Layer[Spike]) -> tuple[Writes, int]:
        """What the kernel writes, and the gain on its current."""
        if layer.neuron is None:
            return "currents", 1
        match self.schedule:
            case Graded():
                return "counts", 1
            case Rate():
                return "spikes", self.schedule.gain(self.part.value(layer.conv.name))
            case Exact():
                raise cannot("the CUDA kernel", self.schedule)
            case _:
                unhandled(self.schedule, "the CUDA kernel")
