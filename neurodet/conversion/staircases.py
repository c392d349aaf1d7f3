"""Choosing each channel's step, by the spikes that it costs and the harm that it does."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurodet import limits
from neurodet.conversion.survey import Choice, Survey
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import Activation, Staircase
from neurodet.nn.formula import evaluate
from neurodet.nn.staircase import PRICES, rounded

LOSS_PER_HARM = 0.12
"""The share of mAP@.5 that a unit of harm costs: `docs/conversion.md` has the measurements."""
SLACK = 1.15
"""Getting closer than this to the least harm would cost many spikes, and gain nothing."""
ENOUGH_PLACES, RARITY = 200_000, 0.12
"""Objects are the rare large values. The fewer places were seen, the further must the range reach
beyond their extremes. With enough, a channel may clip those instead, for finer steps."""
FURTHEST = 3.0
"""A channel whose steps leave counts to spare reaches up to this many times as far."""
HIGHEST = limits.COUNT
TRIALS = [(1.5 * HIGHEST, 0), (1.2 * HIGHEST, 0)]
TRIALS += [(HIGHEST, thrift) for thrift in range(len(PRICES) - 1)]
TRIALS += [(top, len(PRICES) - 1) for top in np.geomspace(HIGHEST, 2, 19).tolist()]
"""The count at the end of a channel's range, and its thrift.
Where steps can get no finer, its thrift falls."""
UNSEEN = 0.5
"""A channel may serve objects that the images lack, so it gains this share of its layer's harm."""
GRID = 1024
SPIKES = torch.from_numpy(np.bitwise_count(np.arange(limits.COUNT + 1))).float()


@dataclass(frozen=True)
class _Trials:
    """Some steps for each channel of a layer, with what each would do, as [trials, channels]."""

    activation: Activation
    grid: Tensor
    """[GRID, channels]: inputs from end to end of the channel's range."""
    steps: Tensor
    harm: Tensor
    spikes: Tensor

    def best(self, price: float) -> Tensor:
        return (self.harm + price * self.spikes).argmin(0, keepdim=True)


def sparsest_staircases(
    graph: Graph, surveys: Mapping[str, Survey], keep: float
) -> dict[str, Choice]:
    """A staircase for each activation. It is best that all channels pay one price for a spike."""
    layers = [_try(activation, surveys[activation.layer]) for activation in graph.all(Activation)]
    least = sum(float(layer.harm.amin(0).sum()) for layer in layers)
    allowed, cheap, dear = max((1 - keep) / LOSS_PER_HARM, SLACK * least), 1e-9, 1e3
    for _ in range(24):
        price = (cheap * dear) ** 0.5
        harm = sum(float(layer.harm.gather(0, layer.best(price)).sum()) for layer in layers)
        cheap, dear = (price, dear) if harm <= allowed else (cheap, price)
    return {layer.activation.layer: _choice(layer, cheap) for layer in layers}


def _try(activation: Activation, survey: Survey) -> _Trials:
    needed = evaluate(
        activation.formula, _grid(survey, max(1, ENOUGH_PLACES / survey.places) ** RARITY)
    )
    typical, telling = (evaluate(activation.formula, z) for z in (survey.typical, survey.telling))
    largest = needed.nan_to_num().abs().amax(0).clamp(min=1e-9)
    shares = survey.harm / (survey.harm.sum(0) + 1e-30)
    steps, harms, spikes = torch.stack([largest / top for top, _ in TRIALS]), [], []
    for step, (top, thrift) in zip(steps, TRIALS, strict=True):
        counts, telling_counts = (
            rounded(y / step, thrift, -HIGHEST, HIGHEST) for y in (typical, telling)
        )
        errors = telling_counts * step - telling
        errors -= (shares * errors).sum(0)  # the next layer's bias takes up the usual error
        harms.append((survey.harm * errors**2).sum(0))
        spikes.append(survey.load * SPIKES[counts.abs().int()].mean(0))
        if top > HIGHEST and survey.places < ENOUGH_PLACES:
            harms[-1] += torch.inf
    harm = torch.stack(harms)
    return _Trials(
        activation,
        _grid(survey, FURTHEST),
        steps,
        harm + UNSEEN * harm.mean(1, keepdim=True),
        torch.stack(spikes),
    )


def _grid(survey: Survey, reach: float) -> Tensor:
    """Inputs from end to end of each channel's range, which is stretched about its mean."""
    mean = survey.typical.mean(0)
    least, most = (mean + reach * (end - mean) for end in (survey.least - 1e-6, survey.most + 1e-6))
    return torch.lerp(least, most, torch.linspace(0, 1, GRID)[:, None])


def _choice(trials: _Trials, price: float) -> Choice:
    old, best = trials.activation, trials.best(price)
    step, thrift = (
        trials.steps.gather(0, best)[0],
        torch.tensor([t for _, t in TRIALS], dtype=torch.int32)[best[0]],
    )
    counts = rounded(
        evaluate(old.formula, trials.grid).nan_to_num() / step, thrift, -HIGHEST, HIGHEST
    )
    # Its table need only cover the part of the range in which the count changes.
    changes = (counts[1:] != counts[:-1]).int()
    first, last = changes.argmax(0), GRID - 1 - changes.flip(0).argmax(0)
    domain = trials.grid.gather(0, torch.stack([first, last]))
    lowest, levels = min(0, int(counts.min())), max(1, int(counts.max()))
    return Choice(
        Staircase(old.name, old.sources, old.formula, lowest, levels),
        levels * step,
        domain=domain,
        thrift=thrift,
    )
