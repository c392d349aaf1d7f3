"""An estimate of how the stock layers fit on Loihi 2.

Intel's compiler is not public. Its log for the YOLO-KP tutorial shows that it cuts a convolution
into tiles, one to a core: a power of two wide, as high as a divisor of the grid, and a power of
two of channels deep. Taking the largest tile within the two capacities below gives 573
cores, where that log has 574.
"""

import math
from dataclasses import dataclass

import numpy as np

from neurodet.graph.inference import Shape
from neurodet.targets.netx.layers import StockLayer

CORE_NEURONS = 4095
CORE_WEIGHTS = 160 * 1024
"""In bytes. A tile stores each of its channels' filters once."""
CHIP_CORES = 120


@dataclass(frozen=True)
class Footprint:
    neurons: int = 0
    synapses: int = 0
    """Connections with a weight other than zero, borders included."""
    cores: int = 0

    def __add__(self, other: Footprint) -> Footprint:
        return Footprint(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def chips(self) -> int:
        return math.ceil(self.cores / CHIP_CORES)


def footprint(layer: StockLayer) -> Footprint:
    if layer.weight is None:
        return Footprint()
    synapses = int(np.count_nonzero(layer.weight)) * math.prod(layer.shape[1:])
    return Footprint(math.prod(layer.shape), synapses, cores(layer.shape, layer.weight[0].size))


def cores(shape: Shape, fan_in: int) -> int:
    channels, height, width = shape
    depths = [c for c in (*_powers(channels), channels) if c == 1 or c * fan_in <= CORE_WEIGHTS]
    return min(
        math.ceil(channels / c) * (height // h) * math.ceil(width / w)
        for c in depths
        for h in range(1, height + 1)
        if height % h == 0
        for w in _powers(2 * width)
        if c * h * w <= CORE_NEURONS
    )


def _powers(limit: int) -> list[int]:
    return [1 << i for i in range(limit.bit_length())]
