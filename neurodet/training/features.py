"""How far a student's layers are from its teacher's."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet.nn.detector import Detector


@contextmanager
def currents(
    detector: Detector, see: Callable[[str, Tensor, Tensor], Tensor]
) -> Iterator[dict[str, Tensor]]:
    """Collect `see(name, z, grain)` for each layer after the first, whose current is `z·grain`."""
    found: dict[str, Tensor] = {}

    def keep(layer: Any, _: object, z: Tensor) -> None:
        found[layer.name] = see(layer.name, z, layer.grain.to(z.dtype))

    with ExitStack() as hooks:
        for node in detector.graph.weighted[1:]:
            hooks.enter_context(detector[node.layer].register_forward_hook(keep))
        yield found


def unexplained(z: Tensor, step: Tensor, wanted: Tensor) -> Tensor:
    """The share of `wanted`'s variance that `z·step` misses.

    Means are left out, because calibration shifts them on purpose.
    """
    # Only one of the two may have been max-pooled before its activation. The pool takes a copy,
    # because it keeps its input for the gradient and a leaky activation works in place.
    least = min(z.numel(), wanted.numel())
    z, wanted = (v if v.numel() == least else F.max_pool2d(v.clone(), 2) for v in (z, wanted))
    return _Unexplained.apply(_rows(z), step, _rows(wanted))


def _rows(values: Tensor) -> Tensor:
    return values.permute(0, 2, 3, 1).flatten(0, 2)


class _Unexplained(torch.autograd.Function):
    """With its gradient written out, this passes over the values a few times and not dozens."""

    @staticmethod
    def forward(context: Any, z: Tensor, step: Tensor, wanted: Tensor) -> Tensor:
        error = torch.addcmul(wanted, z, step, value=-1)
        error -= error.mean(0)
        missed, whole = (v.norm().float() ** 2 for v in (error, wanted - wanted.mean(0)))
        context.save_for_backward(error, step, (error * z).sum(0), whole := whole + 1e-9)
        return missed / whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        error, step, along, whole = context.saved_tensors
        gain = -2 * gradient / whole
        return error * (gain * step), gain * along, None
