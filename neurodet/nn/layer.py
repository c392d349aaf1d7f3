"""The parameters of one layer: its weights, batch norm, and its neuron's ceilings."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurodet.errors import unhandled
from neurodet.graph.fusion import Layer
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import Activation, Attention, Conv, Counter, Neuron, Spike, Staircase
from neurodet.nn.formula import evaluate
from neurodet.nn.operations import current
from neurodet.nn.pooling import halve
from neurodet.nn.qcfs import qcfs_counts
from neurodet.nn.staircase import rounded

MOMENTUM = 0.03


class LayerModule(nn.Module):
    """A neuron that counts outputs its counts, each worth `step`."""

    def __init__(self, fused: Layer[Neuron], graph: Graph) -> None:
        super().__init__()
        node, is_head = fused.synapses, fused.neuron is None
        self.name, self.channels = node.layer, graph.values[node.name].channels
        (filters, inputs, height, width), groups = graph.weight_shape(node), graph.groups(node)
        self.conv = nn.Conv2d(
            groups * inputs, filters, (height, width), groups=groups, bias=is_head
        )
        self.norm = None if is_head else nn.BatchNorm2d(self.channels)
        if not isinstance(node, Conv):
            self.assign(torch.ones(1), torch.zeros(self.channels))
        self.log_ceiling: nn.Parameter | None
        self.register_parameter("log_ceiling", None)
        self.domain: Tensor | None
        """[2, channels]: a staircase is flat below the first, and above the second."""
        self.register_buffer("domain", None)
        self.thrift: Tensor | None
        """For each channel of a staircase, which of the prices of a spike it rounds by."""
        self.register_buffer("thrift", None)
        self.follow(fused)

    def follow(self, fused: Layer[Neuron]) -> None:
        """Take up a change in the graph. A new neuron that counts starts with a ceiling of 1."""
        self.fused = fused
        if not isinstance(fused.neuron, Counter):
            self.log_ceiling = None
        elif self.log_ceiling is None:
            self.set_ceiling(torch.ones(1))
        if not isinstance(fused.neuron, Staircase):
            self.domain = self.thrift = None
        elif self.domain is None:
            self.domain = self.conv.weight.new_tensor([[-1], [1]]).repeat(1, self.channels)
            self.thrift = self.domain.new_zeros(self.channels, dtype=torch.int32)

    def set_ceiling(self, ceiling: Tensor) -> None:
        """Set what the highest count is worth, QCFS's λ, to one value or one for each channel."""
        logarithm = ceiling.to(self.conv.weight).log().expand(self.channels)
        self.log_ceiling = nn.Parameter(logarithm.clone())

    def assign(self, weight: Tensor, bias: Tensor) -> None:
        """Take these values, and have no batch norm."""
        self.norm = None
        self.conv.weight.data.copy_(weight)
        self.conv.bias = nn.Parameter(bias.detach().to(self.conv.weight).clone())

    @property
    def step(self) -> Tensor:
        """The value of one unit of output in each channel: λ/L, or 1 for a float activation."""
        neuron = self.fused.neuron
        if not isinstance(neuron, Counter) or self.log_ceiling is None:
            return self.conv.weight.new_ones(self.channels)
        step = self.log_ceiling.exp() / neuron.levels
        # Training would only refine a staircase's steps, and so spend the spikes that they save.
        return step.detach() if isinstance(neuron, Staircase) else step

    @property
    def grain(self) -> Tensor:
        """The value of one unit of what `forward` gives. QCFS takes its input in steps."""
        is_qcfs = isinstance(self.fused.neuron, Spike)
        return self.step if is_qcfs else self.conv.weight.new_ones(self.channels)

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
        """A linear layer's weight and bias, from inputs counted in `unit` to outputs in `grain`."""
        (weight, bias), grain = self.folded(), self.grain
        return weight * (self.by_input(unit) / grain[:, None])[..., None, None], bias / grain

    def attending(self, unit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Attention's weight for counts, and the gain and bias that bring its means to `grain`."""
        (weight, bias), keys = self.folded(), self.conv.out_channels
        queries, keys, values = unit.split([keys, keys, self.channels])
        return weight * (queries * keys).view(-1, 1, 1, 1), values / self.grain, bias / self.grain

    def unnormalized(self, inputs: list[Tensor], unit: Tensor, pool: bool) -> Tensor:
        """What batch norm sees."""
        weight = self.conv.weight * self.by_input(unit)[..., None, None]
        z = current(self.fused.synapses, inputs, weight)
        return halve(z) if pool else z

    def forward(self, inputs: list[Tensor], unit: Tensor, pool: bool = False) -> Tensor:
        """The input of `activate`. Max-pooling it here is cheaper than afterwards."""
        node = self.fused.synapses
        if isinstance(node, Attention):
            weight, gain, bias = self.attending(unit)
            return current(node, inputs, weight) * gain.view(-1, 1, 1) + bias.view(-1, 1, 1)
        if self.training and (norm := self.norm):
            z, grain = self.unnormalized(inputs, unit, pool), self.grain
            statistics = norm.running_mean, norm.running_var
            scale, shift = norm.weight / grain, norm.bias / grain
            return F.batch_norm(z, *statistics, scale, shift, True, MOMENTUM, norm.eps)
        z = current(node, inputs, *self.affine(unit))
        return halve(z) if pool else z

    def activate(self, z: Tensor) -> Tensor:
        """Channels are along the second axis. It may overwrite `z`."""
        match neuron := self.fused.neuron:
            case None:
                return z
            case Activation() if neuron.formula.slope is not None and neuron.never_falls:
                return F.leaky_relu(z, neuron.formula.slope, inplace=True)
            case Activation():
                return evaluate(neuron.formula, z)
            case Spike():
                return qcfs_counts(z, neuron.levels)
            case Staircase():
                by_channel = -1, *[1] * (z.ndim - 2)
                least, most = (end.view(by_channel) for end in cast(Tensor, self.domain))
                steps = evaluate(neuron.formula, z.clamp(least, most)) / self.step.view(by_channel)
                thrift = cast(Tensor, self.thrift).view(by_channel)
                return rounded(steps, thrift, neuron.lowest, neuron.levels)
            case _:
                unhandled(neuron, "PyTorch")
