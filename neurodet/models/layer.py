"""One convolution with its batch norm and activation."""

from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from neurodet.graph.nodes import Conv
from neurodet.models.pooling import halve
from neurodet.models.qcfs import staircase

MOMENTUM = 0.03


class Layer(nn.Module):
    """Computes a `Conv` node. With QCFS it outputs spike counts, each worth `step`."""

    def __init__(self, node: Conv, inputs: int, norm: bool, slope: float = 0.1) -> None:
        super().__init__()
        self.node = node
        self.conv = nn.Conv2d(
            inputs, node.channels, node.kernel, node.stride, node.padding, bias=not norm
        )
        self.norm = nn.BatchNorm2d(node.channels) if norm else None
        self.slope = slope
        self.silu = False
        """Whether the float activation is SiLU, and not leaky with that slope."""
        self.levels: int | None = None
        self.log_ceiling: nn.Parameter | None
        self.register_parameter("log_ceiling", None)

    def use_qcfs(self, levels: int, ceiling: Tensor) -> None:
        """Make the activation QCFS with λ = `ceiling`, one value or one for each channel."""
        self.levels, self.silu = levels, False
        logarithm = ceiling.to(self.conv.weight).log().expand(self.node.channels)
        self.log_ceiling = nn.Parameter(logarithm.clone())

    def use_leaky(self) -> None:
        self.levels = self.log_ceiling = None
        self.silu = False

    def assign(self, weight: Tensor, bias: Tensor) -> None:
        """Become a plain convolution with these values and no batch norm."""
        self.norm = None
        self.conv.weight.data.copy_(weight)
        self.conv.bias = nn.Parameter(bias.detach().to(self.conv.weight).clone())

    @property
    def step(self) -> Tensor:
        """The value of one unit of output in each channel: λ/L, or 1 without QCFS."""
        if self.log_ceiling is None or self.levels is None:
            return self.conv.weight.new_ones(self.node.channels)
        return self.log_ceiling.exp() / self.levels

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
        return weight * (unit / step[:, None])[..., None, None], bias / step

    def forward(self, x: Tensor, unit: Tensor, pool: bool = False) -> Tensor:
        """The input of `activate`, in steps. Max-pooling it here is cheaper than afterwards."""
        norm = self.norm if self.training else None
        weight, bias = (self.conv.weight * unit.view(-1, 1, 1), None) if norm else self.affine(unit)
        z = F.conv2d(x, weight, bias, self.node.stride, self.node.padding)
        if pool:
            z = halve(z)
        if norm:
            step = self.step
            scale, shift = norm.weight / step, norm.bias / step
            z = F.batch_norm(
                z, norm.running_mean, norm.running_var, scale, shift, True, MOMENTUM, norm.eps
            )
        return z

    def activate(self, z: Tensor) -> Tensor:
        if self.node.is_head:
            return z
        if self.levels:
            return staircase(z, self.levels)
        return F.silu(z) if self.silu else F.leaky_relu(z, self.slope, True)
