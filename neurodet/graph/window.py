"""The geometry of a convolution or a pool."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """How a window slides along the rows, or along the columns."""

    size: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    """The padding at each end."""
    dilation: int = 1

    @property
    def taps(self) -> range:
        """Output i reads the input at `i·stride + tap`, for each of these."""
        return range(-self.before, self.size * self.dilation - self.before, self.dilation)

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def outputs(self, inputs: int) -> int:
        return (self.before + inputs + self.after - self.span) // self.stride + 1


@dataclass(frozen=True)
class Window:
    rows: Axis
    columns: Axis

    @classmethod
    def square(cls, size: int, stride: int = 1, padding: int | None = None) -> Window:
        """By default an odd window is centred on its output, and a 2x2 one has no padding."""
        padding = (size - 1) // 2 if padding is None else padding
        axis = Axis(size, stride, padding, padding)
        return cls(axis, axis)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.rows, self.columns

    @property
    def kernel(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def stride(self) -> tuple[int, int]:
        return self.rows.stride, self.columns.stride

    @property
    def dilation(self) -> tuple[int, int]:
        return self.rows.dilation, self.columns.dilation

    @property
    def padding(self) -> tuple[int, int, int, int]:
        """Left, right, top and bottom, which is PyTorch's order."""
        return self.columns.before, self.columns.after, self.rows.before, self.rows.after

    @property
    def area(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def is_square(self) -> bool:
        """Whether one size, one stride and one padding describe it."""
        return self == Window.square(self.rows.size, self.rows.stride, self.rows.before)


POINT = Window.square(1)
HALVING = Window.square(2, stride=2)
