"""The update rule: Muon for the hidden layers' dense filters, and Adam for everything else.

Batch norm makes a filter's length irrelevant, so filters are kept at length 1. The learning rate
is then the angle that they turn in a step, whatever the weights came from, and there is no weight
decay to tune.
"""

import os
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from neurodet.nn.detector import Detector

MOMENTUM = 0.9
ADAM_SHARE = 0.5
"""Adam's learning rate as a share of Muon's."""


class Optimizer:
    def __init__(self, detector: Detector) -> None:
        self.detector = detector.to(memory_format=torch.channels_last)
        self.filters = [
            layer.conv.weight for layer in detector.hidden if layer.norm and layer.conv.groups == 1
        ]
        self.momenta = [torch.zeros_like(_rows(weight)) for weight in self.filters]
        # Filters of one shape take their step together, which spares a GPU many small launches.
        self.groups: dict[tuple[int, ...], list[int]] = {}
        for i, momentum in enumerate(self.momenta):
            self.groups.setdefault(momentum.shape, []).append(i)
        others = [p for p in detector.parameters() if all(p is not f for f in self.filters)]
        self.adam = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.adam.param_groups[0]["lr"] = ADAM_SHARE * rate
        self.adam.step()
        gradients = [_rows(weight.grad) for weight in self.filters]  # type: ignore[arg-type]
        torch._foreach_lerp_(self.momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, self.momenta, MOMENTUM)
        for (outputs, inputs), alike in self.groups.items():
            rows = [_rows(self.filters[i]) for i in alike]
            direction = _orthogonal(torch.stack([gradients[i] for i in alike]))
            moved = torch.stack(rows).sub_(direction, alpha=rate * max(1, outputs / inputs) ** 0.5)
            torch._foreach_copy_(rows, F.normalize(moved, dim=2).unbind())
        for norm in (layer.norm for layer in self.detector.hidden if layer.norm):
            # Pooling ahead of batch norm is only the same as after it while its scale is positive.
            norm.weight.clamp_(min=1e-3)
        self.detector.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        torch._foreach_copy_(self.momenta, state["momenta"])
        self.adam.load_state_dict(state["adam"])


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; elsewhere it would be far slower than float32."""
    cuda = device.type == "cuda"
    native = torch.cuda.is_bf16_supported(False) if cuda else _cpu_has_bfloat16()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@cache
def _cpu_has_bfloat16() -> bool:
    capped = "ONEDNN_MAX_CPU_ISA" in os.environ
    return bool(get_host_cpu_features().get("avx512bf16")) and not capped


def _rows(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).view(len(weight), -1)


def _orthogonal(matrices: Tensor) -> Tensor:
    """Push all singular values towards 1, by Muon's Newton-Schulz iteration (Jordan et al.).

    `torch.optim.Muon` does this in bfloat16 on every CPU, which is why it is not used.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    x = F.normalize(matrices.mT if tall else matrices, dim=(1, 2))  # type: ignore[arg-type]
    with mixed_precision(x.device):
        for _ in range(5):
            gram = x @ x.mT
            x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x
