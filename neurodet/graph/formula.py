"""A pointwise function of one value, as a tree of operations that are named as ONNX names them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Operator = Literal[
    "Input", "Constant",
    "Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Greater", "Less", "Where",
    "Neg", "Abs", "Sign", "Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Sin", "Cos", "Floor", "Round",
    "Sigmoid", "Tanh", "Softplus", "Softsign", "Silu", "Mish", "HardSwish", "LeakyRelu",
]  # fmt: skip


@dataclass(frozen=True)
class Formula:
    op: Operator
    args: tuple[Formula, ...] = ()
    values: tuple[float, ...] = ()
    """A constant's one value, or its value for each channel."""

    def walk(self) -> Iterator[Formula]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def replacing(self, old: Formula, new: Formula) -> Formula:
        if self == old:
            return new
        return Formula(self.op, tuple(arg.replacing(old, new) for arg in self.args), self.values)

    @property
    def slope(self) -> float | None:
        """That below zero, if it is a leaky ReLU."""
        match self:
            case Formula("LeakyRelu", (Formula("Input"), Formula("Constant", _, (slope,)))):
                return slope
        return None

    @property
    def never_falls(self) -> bool:
        """Whether it is plain to see that a larger input never gives a smaller output."""
        return self == LINEAR or (self.slope is not None and self.slope >= 0)


def constant(*values: float) -> Formula:
    return Formula("Constant", values=values)


def leaky(slope: float) -> Formula:
    return Formula("LeakyRelu", (LINEAR, constant(slope)))


LINEAR = Formula("Input")
LEAKY, RELU = leaky(0.1), leaky(0.0)
SILU, MISH, HARD_SWISH, SIGMOID = (
    Formula("Silu", (LINEAR,)),
    Formula("Mish", (LINEAR,)),
    Formula("HardSwish", (LINEAR,)),
    Formula("Sigmoid", (LINEAR,)),
)
RELU6 = Formula("Min", (RELU, constant(6.0)))
