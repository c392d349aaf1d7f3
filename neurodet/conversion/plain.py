"""Choosing each channel's QCFS ceiling and offset, by the harm that it does and its spikes."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from neurodet.conversion.survey import Choice, Survey
from neurodet.graph.formula import LINEAR
from neurodet.graph.nodes import Activation, Spike
from neurodet.nn.detector import Detector
from neurodet.nn.layer import LayerModule
from neurodet.nn.qcfs import qcfs_counts

TELLING_SHARE = 0.2
"""How much of a fit's weight lies on the places that matter, and not evenly on all."""
THRIFT = 0.2
"""A tenth of all spikes is worth this many tenths of the least harm."""


@dataclass(frozen=True)
class _Fit:
    choice: Choice
    harm: float
    spikes: float


def qcfs_neurons(
    detector: Detector, surveys: Mapping[str, Survey], levels: int
) -> dict[str, Choice]:
    """A channel that matters little gets wide steps, so levels are spent where they matter."""
    closest = [_fit(layer, surveys[layer.name], levels, price=0) for layer in detector.hidden]
    price = THRIFT * sum(fit.harm for fit in closest) / (sum(fit.spikes for fit in closest) + 1e-30)
    return {
        layer.name: _fit(layer, surveys[layer.name], levels, price).choice
        for layer in detector.hidden
    }


def _fit(layer: LayerModule, survey: Survey, levels: int, price: float) -> _Fit:
    """Search for the counts that explain most of the activation, less the price of their spikes."""
    old, z, typical = (
        layer.fused.neuron,
        torch.cat([survey.typical, survey.telling]),
        len(survey.typical),
    )
    assert old
    importance = survey.harm.sum(0) + 1e-30
    even = torch.full_like(survey.typical, (1 - TELLING_SHARE) / typical)
    weights = torch.cat([even, TELLING_SHARE * survey.harm / importance])
    weights /= weights.sum(0)
    wanted = layer.activate(z / layer.grain) * layer.step
    wanted -= (weights * wanted).sum(0)
    variance, wanted = (weights * wanted**2).sum(0), weights * wanted
    # A linear neuron has no natural zero, so its counts start from its least input.
    is_linear = isinstance(old, Activation) and old.formula == LINEAR
    floor = z.amin(0) * is_linear
    z = z - floor

    def harm_and_spikes(ceiling: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        counts = qcfs_counts(torch.addcmul(offset, z, levels / ceiling), levels)
        weighted = weights * counts
        spread = (weighted * counts).sum(0) - weighted.sum(0) ** 2
        explained = (counts * wanted).sum(0) ** 2 / (spread + 1e-6)
        return importance * (variance - explained), survey.load * counts[:typical].mean(0)

    def best(ceilings: Tensor, offsets: Tensor) -> Tensor:
        trials = map(harm_and_spikes, *torch.broadcast_tensors(ceilings, offsets), strict=True)
        return torch.stack([harm + price * spikes for harm, spikes in trials]).argmin(
            0, keepdim=True
        )

    ceiling = torch.maximum(z.amax(0), 0.1 * z.abs().amax(0)).clamp_min(1e-3)
    offset, moves = torch.zeros_like(ceiling), torch.tensor([0, -0.3, 0.3, 0.6, 1.0, 1.5])[:, None]
    for coarse in (1.0, 0.3):  # from wide to narrow, so that a silent channel keeps small weights
        ceilings = (
            ceiling
            * torch.linspace(0.3 + coarse * bool(price), -1.6 * coarse**2, 12).exp()[:, None]
        )
        ceiling = ceilings.gather(0, best(ceilings, offset))[0]
        offsets = offset + coarse * (-moves if is_linear else moves)
        offset = offsets.gather(0, best(ceiling, offsets))[0]
    choice = Choice(
        Spike(old.name, old.sources, levels), ceiling, offset * ceiling / levels - floor
    )
    return _Fit(choice, *(float(each.sum()) for each in harm_and_spikes(ceiling, offset)))
