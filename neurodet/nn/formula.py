"""Evaluating a `Formula` on tensors whose channels are along the second axis."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from neurodet.graph.formula import Formula, Operator

FUNCTIONS: dict[Operator, Callable[..., Tensor]] = {
    "Add": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Div": torch.div, "Pow": torch.pow,
    "Min": torch.minimum, "Max": torch.maximum,
    "Greater": lambda a, b: (a > b).to(a.dtype), "Less": lambda a, b: (a < b).to(a.dtype),
    "Where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "Neg": torch.neg, "Abs": torch.abs, "Sign": torch.sign, "Exp": torch.exp, "Log": torch.log,
    "Sqrt": torch.sqrt, "Reciprocal": torch.reciprocal, "Erf": torch.erf,
    "Sin": torch.sin, "Cos": torch.cos, "Floor": torch.floor, "Round": torch.round,
    "Sigmoid": torch.sigmoid, "Tanh": torch.tanh, "Softplus": F.softplus, "Softsign": F.softsign,
    "Silu": F.silu, "Mish": F.mish, "HardSwish": F.hardswish,
    "LeakyRelu": lambda z, slope: torch.where(z > 0, z, slope * z),
}  # fmt: skip


def evaluate(formula: Formula, z: Tensor) -> Tensor:
    if formula.op == "Input":
        return z
    if formula.op == "Constant":
        return z.new_tensor(formula.values).view(-1, *[1] * (z.ndim - 2))
    if formula.slope is not None:
        return F.leaky_relu(z, formula.slope)
    return FUNCTIONS[formula.op](*(evaluate(arg, z) for arg in formula.args))
