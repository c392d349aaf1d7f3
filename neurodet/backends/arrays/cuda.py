"""A step of `graded` or `rate` on an NVIDIA GPU: one Triton kernel for each layer.

The kernel is a convolution on the integer tensor cores, with the neurons behind it.
"""

from typing import Literal

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from neurodet.backends.arrays.stepper import BELOW_ALL, ArrayStepper
from neurodet.backends.parts import Part
from neurodet.errors import cannot, unhandled
from neurodet.graph.fusion import Layer, fuse
from neurodet.graph.nodes import AvgPool, Conv, Counter, Pool, Spike, Weighted
from neurodet.integer.network import TABLE_SIZE
from neurodet.integer.schedules import Binary, Exact, Graded, Rate

PLACES = 64
"""How many output pixels one program computes."""
Writes = Literal["currents", "counts", "lookups", "spikes"]
"""What the kernel writes: for a head; in `graded`, for QCFS and for a staircase; and in `rate`."""


@triton.jit(
    do_not_specialize=["places", "height", "width", "rows", "columns", "levels", "gain", "first"]
)
def _layer(  # type: ignore[no-untyped-def]
    inputs, weights, offsets, biases, thresholds, table, potentials, outputs,
    places, height, width, rows, columns, channels, levels, gain, first,
    writes: tl.constexpr, signed: tl.constexpr, depth: tl.constexpr,
    kernel_y: tl.constexpr, stride_y: tl.constexpr, pad_y: tl.constexpr, dilation_y: tl.constexpr,
    kernel_x: tl.constexpr, stride_x: tl.constexpr, pad_x: tl.constexpr, dilation_x: tl.constexpr,
    tile_places: tl.constexpr, tile_channels: tl.constexpr, tile_taps: tl.constexpr,
):  # fmt: skip
    place = tl.program_id(0) * tile_places + tl.arange(0, tile_places)[:, None]
    channel = tl.program_id(1) * tile_channels + tl.arange(0, tile_channels)[None, :]
    frame, real = place // (rows * columns), channel < channels
    top = place // columns % rows * stride_y - pad_y
    left = place % columns * stride_x - pad_x

    # Tensor cores take signed bytes, so others are lowered by 128, and `offsets` makes up for it.
    taps: tl.constexpr = kernel_y * kernel_x * depth
    current = tl.zeros((tile_places, tile_channels), tl.int32)
    for start in range(0, taps, tile_taps):
        tap = start + tl.arange(0, tile_taps)
        y = top + tap[None, :] // (kernel_x * depth) * dilation_y
        x = left + tap[None, :] // depth % kernel_x * dilation_x
        inside = (place < places) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        address = ((frame * height + y) * width + x) * depth + tap[None, :] % depth
        seen = tl.load(inputs + address, inside, 0)
        if not signed:
            seen = (seen ^ 128).to(tl.int8, bitcast=True)
        weight = tl.load(weights + channel * taps + tap[:, None], real & (tap[:, None] < taps), 0)
        current = tl.dot(seen, weight, current, out_dtype=tl.int32)
    if not signed:
        current += tl.load(offsets + channel, real, 0)

    neuron, live = place * channels + channel, (place < places) & real
    if writes == "currents":
        tl.store(outputs + neuron, current, live)
    else:
        drive = gain * current + tl.load(biases + channel, real, 0)
        threshold = tl.load(thresholds + channel, real, 1)
        if writes != "spikes":
            spikes = tl.minimum(tl.maximum(drive + threshold // 2, 0) // threshold, levels)
            if writes == "lookups":
                spikes = tl.load(table + channel * (levels + 1) + spikes, live, 0)
        else:
            held = tl.load(potentials + neuron, live, 0)
            potential = tl.where(first == 1, threshold // 2, held) + drive
            spikes = (potential >= threshold).to(tl.int32)
            tl.store(potentials + neuron, potential - spikes * threshold, live)
        tl.store(outputs + neuron, spikes.to(outputs.dtype.element_ty), live)


class CudaStepper(ArrayStepper):
    """Arrays are [frames, height, width, channels]."""

    def __init__(self, part: Part, device: str) -> None:
        super().__init__(part, torch, device=device)
        self.fused = fuse(part.nodes, may_pool=lambda _: False)
        convs = (node.name for node in part.nodes if isinstance(node, Conv))
        self.offsets = {n: 128 * self.filters[n].sum(1, dtype=torch.int32) for n in convs}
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
                sent = self._compute(node, inputs, step)
            elif isinstance(conv := node.synapses, Conv):
                sent = self._launch(conv, node.neuron, inputs[0], step)
                sent = sent if node.neuron else self._sum(conv, sent, step)
            else:
                assert node.neuron
                sent = self._compute(
                    node.neuron, [self._compute(node.synapses, inputs, step)], step
                )
            values[node.name] = sent

    def _filters(self, node: Weighted) -> Tensor:
        if not isinstance(node, Conv):
            return super()._filters(node)
        weight = self.network.dense_weight(node).transpose(0, 2, 3, 1).reshape(node.channels, -1)
        return self._array(weight.copy(), torch.int8)

    def _pooled(self, pool: Pool, counts: Tensor) -> Tensor:
        window = pool.window
        padding = 0 if isinstance(pool, AvgPool) else BELOW_ALL
        planes = F.pad(counts.permute(0, 3, 1, 2).float(), window.padding, value=padding)
        if isinstance(pool, AvgPool):
            pooled = F.avg_pool2d(planes, window.kernel, window.stride, divisor_override=1)
        else:
            pooled = F.max_pool2d(planes, window.kernel, window.stride)
        return pooled.permute(0, 2, 3, 1).int()

    def _launch(self, conv: Conv, neuron: Counter | None, x: Tensor, step: int) -> Tensor:
        frames, height, width, depth = x.shape
        value, neurons = self.part.value(conv.name), self.neurons.get(conv.layer)
        writes, levels, gain = self._mode(conv, neuron)
        shape = frames, *value.channels_last
        outputs = x.new_empty(shape, dtype=self.dtype if neuron else torch.int32)
        if writes == "spikes" and step == 0:
            self.potentials[conv.name] = x.new_empty(shape, dtype=torch.int32)
        places, tile = outputs.numel() // conv.channels, 32 if conv.channels <= 32 else 64
        _layer[triton.cdiv(places, PLACES), triton.cdiv(conv.channels, tile)](
            x.contiguous(), self.filters[conv.name], self.offsets[conv.name],
            *(getattr(neurons, name, None) for name in ("bias", "threshold", "table")),
            self.potentials.get(conv.name), outputs,
            places, height, width, *value.grid, conv.channels, levels, gain, int(step == 0),
            writes, x.dtype.is_signed, depth,
            *(n for a in conv.window.axes for n in (a.size, a.stride, a.before, a.dilation)),
            PLACES, tile, 32 if depth * conv.window.area <= 32 else 128,
            enable_fp_fusion=False,  # there are no floats, but Triton warns if this is unset
        )  # fmt: skip
        return outputs

    def _mode(self, conv: Conv, neuron: Counter | None) -> tuple[Writes, int, int]:
        """What the kernel writes, how many thresholds it can pass, and the gain on its current."""
        if neuron is None:
            return "currents", 0, 1
        match self.schedule:
            case Graded() if isinstance(neuron, Spike):
                return "counts", neuron.levels, 1
            case Graded():
                return "lookups", TABLE_SIZE - 1, 1
            case Rate():
                return "spikes", neuron.levels, self.schedule.gain(self.part.value(conv.name))
            case Exact() | Binary():
                raise cannot("the CUDA kernel", self.schedule)
            case _:
                unhandled(self.schedule, "the CUDA kernel")
