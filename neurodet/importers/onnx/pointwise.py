"""ONNX's pointwise nodes as formulas, and what can be told from a formula."""

from functools import reduce
from typing import Any, cast, get_args

import torch
from torch import Tensor

from neurodet import limits
from neurodet.graph.formula import LINEAR, Formula, Operator, constant
from neurodet.importers.assembly import Qcfs
from neurodet.nn.formula import evaluate
from neurodet.nn.qcfs import qcfs_counts

FAR = 1e6


def formula_for(op: str, args: list[Formula | None], options: dict[str, Any]) -> Formula | None:
    """A node's output from its inputs, or None if it is not pointwise. An absent input is None."""
    x, given = cast(Formula, args[0]), [arg for arg in args if arg]
    match op:
        case "Mul" if gated := _gated(*given) or _gated(*given[::-1]):
            return gated
        case "Relu" | "LeakyRelu":
            return _of(
                "LeakyRelu", x, round(options.get("alpha", 0.01), 7) if op != "Relu" else 0.0
            )
        case "PRelu":
            return _of("LeakyRelu", *given)
        case "Clip":
            least, most = [*args[1:], None, None][:2]
            x = (
                _of("Max", x, least or options.get("min", -torch.inf))
                if least or "min" in options
                else x
            )
            return (
                _of("Min", x, most or options.get("max", torch.inf))
                if most or "max" in options
                else x
            )
        case "HardSigmoid":
            line = _of("Add", _of("Mul", x, options.get("alpha", 0.2)), options.get("beta", 0.5))
            return _of("Min", _of("Max", line, 0.0), 1.0)
        case "Elu" | "Celu" | "Selu":
            alpha = options.get("alpha", 1.67326319 if op == "Selu" else 1.0)
            below = _of("Min", _of("Div", x, alpha) if op == "Celu" else x, 0.0)
            elu = _of(
                "Add", _of("Max", x, 0.0), _of("Mul", _of("Sub", _of("Exp", below), 1.0), alpha)
            )
            return _of("Mul", elu, options.get("gamma", 1.05070102)) if op == "Selu" else elu
        case "Gelu":
            cubic = _of("Add", x, _of("Mul", _of("Pow", x, 3.0), 0.044715))
            exact = options.get("approximate", "none") == "none"
            gate = (
                _of("Erf", _of("Mul", x, 0.5**0.5))
                if exact
                else _of("Tanh", _of("Mul", cubic, 0.79788456))
            )
            return _of("Mul", _of("Mul", x, 0.5), _of("Add", gate, 1.0))
        case "Swish":
            return _of("Mul", x, _of("Sigmoid", _of("Mul", x, options.get("alpha", 1.0))))
        case "GreaterOrEqual" | "LessOrEqual":
            return _of("Sub", 1.0, _of("Less" if op == "GreaterOrEqual" else "Greater", *given))
        case "Sum" | "Min" | "Max":
            return reduce(lambda a, b: _of(cast(Operator, op.replace("Sum", "Add")), a, b), given)
    return _of(cast(Operator, op), *given) if op in get_args(Operator)[2:] else None


def _of(op: Operator, *args: Formula | float) -> Formula:
    return Formula(op, tuple(arg if isinstance(arg, Formula) else constant(arg) for arg in args))


def _gated(x: Formula, gate: Formula) -> Formula | None:
    """SiLU and Mish by name, because PyTorch has them in one step."""
    if gate == _of("Sigmoid", x):
        return _of("Silu", x)
    return _of("Mish", x) if gate == _of("Tanh", _of("Softplus", x)) else None


def peel(formula: Formula, channels: int) -> tuple[Tensor, Tensor, Formula]:
    """A gain and a shift for each channel, and the formula that is left behind them."""
    points = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, channels)
    while True:
        readers = {term for term in formula.walk() if LINEAR in term.args}
        if len(readers) != 1 or not _is_affine(first := readers.pop()):
            return (points[1] - points[0]).float(), points[0].float(), formula
        points, formula = evaluate(first, points), formula.replacing(first, LINEAR)


def _is_affine(term: Formula) -> bool:
    kinds = [arg.op for arg in term.args]
    if term.op in ("Add", "Sub", "Mul"):
        return "Constant" in kinds
    return term.op == "Neg" or (term.op == "Div" and kinds[1] == "Constant")


def as_qcfs(formula: Formula, channels: int) -> tuple[Tensor, Tensor, Qcfs] | None:
    """The gain and shift behind which a formula is QCFS, however that is spelt, if it is."""
    if not any(term.op in ("Floor", "Round") for term in formula.walk()):
        return None

    def edge(below: Tensor) -> Tensor:
        """The input at which the output rises above this."""
        low, high = (torch.full((1, channels), end, dtype=torch.float64) for end in (-FAR, FAR))
        for _ in range(64):
            middle = (low + high) / 2
            risen = evaluate(formula, middle) > below
            low, high = torch.where(risen, low, middle), torch.where(risen, middle, high)
        return high

    ceiling = evaluate(formula, torch.full((1, channels), FAR, dtype=torch.float64))
    first, last = edge(1e-9 * ceiling), edge((1 - 1e-9) * ceiling)
    counts = (ceiling / evaluate(formula, first)).round()
    if not ((counts == counts[0, 0]).all() and 1 <= counts[0, 0] <= limits.LEVELS):
        return None
    levels = int(counts[0, 0])
    spacing = (last - first) / (levels - 1) if levels > 1 else ceiling
    steps = torch.arange(-2, levels + 2, 0.25, dtype=torch.float64)[:, None] + 0.125
    wanted = qcfs_counts(steps, levels) * ceiling / levels
    if not torch.allclose(evaluate(formula, first + (steps - 0.5) * spacing), wanted, rtol=1e-4):
        return None
    gain = ceiling / levels / spacing
    return (
        gain[0].float(),
        (gain * (spacing / 2 - first))[0].float(),
        Qcfs(levels, ceiling[0].float()),
    )
