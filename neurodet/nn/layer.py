"""The parameters of one convolution, with its batch norm and its neuron's ceilings."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurodet.graph.fusion import Layer
from neurodet.graph.nodes import Neuron, Spike
from neurodet.nn.operations import activate, convolve
from neurodet.nn.pooling import halve

MOMENTUM = 0.03


class LayerModule(nn.Module):
    """With QCFS it outputs spike counts, each worth `step`."""

    def __init__(self, fused: Layer[Neuron], inputs: int) -> None:
        super().__init__()
        conv, is_head = fused.conv, fused.neuron is None
        self.name = conv.layer
        self.conv = nn.Conv2d(
            inputs, conv.channels, conv.window.kernel, groups=conv.groups, bias=is_head
        )
        self.norm = None if is_head else nn.BatchNorm2d(conv.channels)
        self.log_ceiling: nn.Parameter | None
        self.register_parameter("log_ceiling", None)
        self.follow(fused)

    def follow(self, fused: Layer[Neuron]) -> None:
        """Take up a change in the graph. A new QCFS neuron starts with a ceiling of 1."""
        self.fused = fused
        if not isinstance(fused.neuron, Spike):
            self.log_ceiling = None
        elif self.log_ceiling is None:
            self.set_ceiling(torch.ones(1))

    def set_ceiling(self, ceiling: Tensor) -> None:
        """Set QCFS's λ, to one value or one for each channel."""
        logarithm = ceiling.to(self.conv.weight).log().expand(self.conv.out_channels)
        self.log_ceiling = nn.Parameter(logarithm.clone())

    def assign(self, weight: Tensor, bias: Tensor) -> None:
        """Become a plain convolution with these values and no batch norm."""
        self.norm = None
        self.conv.weight.data.copy_(weight)
        self.conv.bias = nn.Parameter(bias.detach().to(self.conv.weight).clone())

    @property
    def step(self) -> Tensor:
        """The value of one unit of output in each channel: λ/L, or 1 without QCFS."""
        if isinstance(spike := self.fused.neuron, Spike) and self.log_ceiling is not None:
            return self.log_ceiling.exp() / spike.levels
        return self.conv.weight.new_ones(self.conv.out_channels)

    def by_input(self, values: Tensor) -> Tensor:
        """A value for each input channel, as [channels or 1, inputs of a group]."""
        groups = self.conv.groups
        rows = values.view(groups, -1)
        return rows if groups == 1 else rows.repeat_interleave(self.conv.out_channels // groups, 0)

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias with batch norm folded in."""
        norm, weight = self.norm, self.conv.weight
        if norm is None:
            return weight, self.conv.bias  # type: ignore[return-value]
        mean, variance = cast(tuple[Tensor, Tensor], (norm.running_mean, norm.running_var))
        gain = norm.weight * (variance + norm.eps).rsqrt()
        return weight * gain.view(-1, 1, 1, 1), norm.bias - mean * gain

    def affine(self, unit: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and bias from inputs counted in `unit` to outputs counted in `step`."""
        (weight, bias), step = self.folded(), self.step
        return weight * (self.by_input(unit) / step[:, None])[..., None, None], bias / step

    def unnormalized(self, x: Tensor, unit: Tensor, pool: bool) -> Tensor:
        """What batch norm sees."""
        z = convolve(self.fused.conv, x, self.conv.weight * self.by_input(unit)[..., None, None])
        return halve(z) if pool else z

    def forward(self, x: Tensor, unit: Tensor, pool: bool = False) -> Tensor:
        """The input of `activate`, in steps. Max-pooling it here is cheaper than afterwards."""
        if self.training and (norm := self.norm):
            z, step = self.unnormalized(x, unit, pool), self.step
            statistics = norm.running_mean, norm.running_var
            scale, shift = norm.weight / step, norm.bias / step
            return F.batch_norm(z, *statistics, scale, shift, True, MOMENTUM, norm.eps)
        z = convolve(self.fused.conv, x, *self.affine(unit))
        return halve(z) if pool else z

    def activate(self, z: Tensor) -> Tensor:
        return activate(self.fused.neuron, z) if self.fused.neuron else z
