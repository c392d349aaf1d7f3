"""The integer widths that stock layers have to stay within."""

from dataclasses import dataclass

import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.integer.network import Network, Neurons
from neurodet.targets.netx.comparators import Form, comparator_biases, comparator_form


@dataclass(frozen=True)
class Target:
    """The largest magnitudes."""

    name: str
    current: int
    """Of `W·x` into a neuron."""
    bias: int
    """Of a stock neuron's bias, and of a threshold."""
    readout: int
    """Of `W·x` in a head."""

    @property
    def widths(self) -> dict[str, int]:
        return {"current": self.current, "bias": self.bias, "readout": self.readout}

    def largest_biases(self, neurons: Neurons, levels: int) -> np.ndarray:
        """For each channel, among the stock neurons that stand for it."""
        return np.abs(comparator_biases(neurons, levels)).max(1)

    def ranges(self, network: Network, layer: str) -> dict[str, int]:
        """The largest magnitudes that a layer can reach, named like `widths`."""
        if layer in network.neurons:
            bias = self.largest_biases(network.neurons[layer], network.levels).max()
            return {"current": network.currents[layer], "bias": int(bias)}
        return {"readout": network.currents[layer]} if layer in network.readouts else {}

    def check(self, network: Network) -> None:
        for layer, neurons in network.neurons.items():
            limits.check_reach("threshold", layer, neurons.threshold.max(), self.bias, self.name)
        for layer in network.weights:
            for kind, reach in self.ranges(network, layer).items():
                limits.check_reach(kind, layer, reach, self.widths[kind], self.name)

    def lower(self, network: Network) -> Form:
        form = comparator_form(network)
        self.check(network)
        return form


# Lava's CPU neuron shifts its input left by 6 into 24 bits, and keeps its bias in an int16.
CPU = Target("cpu", current=2**17 - 1, bias=2**15 - 1, readout=2**23 - 1)
# The chip's neuron declares a 16-bit input and a 13-bit bias.
LOIHI = Target("loihi", current=2**15 - 1, bias=2**12 - 1, readout=2**23 - 1)
TARGETS = {target.name: target for target in (CPU, LOIHI)}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise NeurodetError(f"the target must be {' or '.join(TARGETS)}, not {name!r}")
    return TARGETS[name]
