"""Which vector instructions the kernels use."""

import os
from dataclasses import dataclass

from numba import config
from numba.core.codegen import get_host_cpu_features


@dataclass(frozen=True)
class Isa:
    feature: str
    lanes: int
    """The 32-bit lanes in a register."""
    pixels: int
    blocks: int
    """A tile is `pixels` by `blocks` of 16 channels: about as many sums as fit the registers."""

    @property
    def vnni(self) -> bool:
        return "vnni" in self.feature


ISAS = (Isa("avx512vnni", 16, 8, 2), Isa("avxvnni", 8, 6, 1), Isa("avx2", 8, 4, 1))
CAPS = {"AVX2_VNNI": 1, "AVX512_CORE": 2, "AVX2": 2, "AVX": 3, "SSE41": 3}


def detect() -> Isa | None:
    """The best that this CPU has, within `ONEDNN_MAX_CPU_ISA`, which caps PyTorch too."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    allowed = ISAS[CAPS.get(os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper(), 0) :]
    return next((isa for isa in allowed if f"+{isa.feature}" in features.split(",")), None)


ISA = detect()
