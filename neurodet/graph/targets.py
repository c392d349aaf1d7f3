"""The integer widths that an exported network has to stay within."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The largest magnitudes."""

    current: int
    """Of `W·x` into a neuron."""
    bias: int
    """Of a comparator's bias, and of a threshold."""
    readout: int
    """Of `W·x` in a head."""


TARGETS = {
    # Lava's CPU neuron shifts its input left by 6 into 24 bits, and keeps its bias in an int16.
    "cpu": Target(current=2**17 - 1, bias=2**15 - 1, readout=2**23 - 1),
    # The chip's neuron declares a 16-bit input and a 13-bit bias.
    "loihi": Target(current=2**15 - 1, bias=2**12 - 1, readout=2**23 - 1),
}
