"""Stock NetX layers, as `/layer` stores them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neurodet.graph.inference import Shape

Role = Literal["input", "compare", "add", "total", "concat", "unpool"]

NEURONS: dict[str, dict[str, Any]] = {
    # With full decay a CUBA neuron has no state: it fires when its input plus its bias is positive.
    "compare": {"type": "CUBA", "iDecay": 4096, "vDecay": 4096, "vThMant": 0},
    # An SDNN neuron accumulates and sends the change shifted right by 6: its input over 64.
    "add": {"type": "SDNN", "vThMant": 0},
    "total": {"type": "SDNN", "vThMant": 0, "sigma_output": 1},
}
STATE_BITS = 24


@dataclass(frozen=True, eq=False)
class StockLayer:
    role: Role
    node: str
    """The node of the graph that it helps to compute."""
    sources: tuple[int, ...]
    shape: Shape
    copies: int = 1
    """Each of the node's channels is the sum of this many neighbouring channels here."""
    weight: np.ndarray | None = None
    bias: np.ndarray | None = None
    stride: int = 1
    padding: int = 0
    groups: int = 1
    neuron: dict[str, Any] | None = None
    """As read from a file. By default, that of its role."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> StockLayer:
        known = {name: fields[name] for name in cls.__dataclass_fields__ if name in fields}
        for name in ("sources", "shape"):
            known[name] = tuple(known[name].tolist())
        for name in known.keys() & {"copies", "stride", "padding", "groups"}:
            known[name] = int(np.ravel(known[name])[0])
        return cls(**known)

    @property
    def has_neurons(self) -> bool:
        return self.role in NEURONS

    def fields(self) -> dict[str, Any]:
        """Its group in the file. NetX ignores `role`, `node`, `sources` and `copies`."""
        fields: dict[str, Any] = {
            "type": "conv" if self.has_neurons else self.role,
            "shape": np.array(self.shape),
            "role": self.role,
            "node": self.node,
            "sources": np.array(self.sources, int),
            "copies": self.copies,
        }
        if self.has_neurons:
            geometry = {"stride": self.stride, "padding": self.padding, "dilation": 1}
            fields |= {name: np.array([value] * 2) for name, value in geometry.items()}
            fields |= {"groups": np.int64(self.groups), "weight": self.weight}
            fields |= {"neuron": self.neuron or NEURONS[self.role]}
        return fields | ({} if self.bias is None else {"bias": self.bias})


def depths(layers: list[StockLayer]) -> list[int]:
    """How many steps after its frame went in each layer answers. Every conv takes one."""
    found: list[int] = []
    for layer in layers:
        found.append(max((found[i] for i in layer.sources), default=0) + layer.has_neurons)
    return found


def carriers(layers: list[StockLayer]) -> dict[str, int]:
    """For each node, the first layer that holds its output."""
    found = reversed(list(enumerate(layers)))
    return {layer.node: i for i, layer in found if layer.copies}
