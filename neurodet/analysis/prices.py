"""What each operation costs, in picojoules. `docs/energy.md` gives the sources."""

from dataclasses import dataclass

from neurodet.integer.work import Work

FLOAT_MAC, FLOAT_ADD = 4.6, 0.9
INT_MAC, INT_ADD = 0.3, 0.1
SRAM_BYTE = 20 / 8
POTENTIAL = 2 * 4 * SRAM_BYTE
"""Reading and writing 32 bits."""


@dataclass(frozen=True)
class Prices:
    ann_mac: float
    synaptic_op: float
    graded_op: float
    pixel_mac: float
    """In the spiking network's first layer."""
    pool_op: float = 0
    active_update: float = 0
    idle_update: float = 0
    ann_activation: float = 0
    comparison: float = 0
    """Of a staircase's current with one of its edges."""

    def spiking(self, work: Work) -> float:
        return (
            self.pixel_mac * work.pixel_macs
            + self.ann_mac * work.host_macs
            + self.comparison * work.comparisons
            + self.synaptic_op * work.binary_ops
            + self.graded_op * work.graded_ops
            + self.pool_op * work.pool_ops
            + self.active_update * work.spikes
            + self.idle_update * (work.updates - work.spikes)
        )

    def ann(self, macs: float, activations: float) -> float:
        return self.ann_mac * macs + self.ann_activation * activations


# The dense int8 network reads a weight for each operation and keeps its sum in a register, where a
# spike also has to fetch and store the potential that it adds to.
_DENSE, _STORED, _EVENT = INT_MAC + SRAM_BYTE, 2 * SRAM_BYTE, SRAM_BYTE + POTENTIAL
_UPDATE, _COMPARE = INT_ADD + POTENTIAL, INT_ADD + 4 * SRAM_BYTE
PRICES = {
    "fp32": Prices(FLOAT_MAC, FLOAT_ADD, FLOAT_MAC, FLOAT_MAC),
    "int8": Prices(INT_MAC, INT_ADD, INT_MAC, INT_MAC),
    "memory": Prices(
        _DENSE,
        INT_ADD + _EVENT,
        INT_MAC + _EVENT,
        _DENSE,
        _UPDATE,
        _UPDATE,
        _UPDATE,
        _STORED,
        _COMPARE,
    ),
    "loihi": Prices(_DENSE, 23.6, 23.6, 23.6, 23.6, 81, 52, _STORED, _COMPARE),
}
