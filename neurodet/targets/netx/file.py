"""A `.net` file with its `/layer` group: the stock layers that NetX loads, if there can be any."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError
from neurodet.integer import hdf5
from neurodet.integer.file import DAMAGED, NetFile, encode
from neurodet.integer.network import Network
from neurodet.targets.netx.comparators import Form, comparator_biases, comparator_form
from neurodet.targets.netx.layers import StockLayer
from neurodet.targets.netx.target import CPU, Target, target_named


class NetxFile(NetFile):
    @classmethod
    def of(cls, network: Network, path: Path, target: Target = CPU, stamp: str = "") -> NetxFile:
        notes = {"target": target.name} | ({"source": stamp} if stamp else {})
        if target == CPU and obstacle(network):
            return cls(path, encode(network, notes, {}))
        form = target.lower(network)
        layers = {str(i): layer.fields() for i, layer in enumerate(form.layers)}
        return cls(
            path, encode(network, notes | {"step_limit": form.step_limit}, {"layer": layers})
        )

    @cached_property
    def lacks_layers(self) -> str | None:
        """Why it has no stock layers, if it has none."""
        with self.opened() as file:
            if "layer" in file:
                return None
        return obstacle(self.network) or f"it {DAMAGED}"

    @cached_property
    def target(self) -> Target:
        with self.opened() as file:
            return target_named(hdf5.value_of(file, "neurodet/target"))

    @cached_property
    def groups(self) -> list[dict[str, Any]]:
        """The fields of each group in `/layer`, as stored."""
        with self.opened() as file:
            groups = hdf5.Reader(limits.FILE_BYTES).read(file.get("layer", {}))
            return [groups[str(i)] for i in range(len(groups))]

    @cached_property
    def form(self) -> Form:
        if self.lacks_layers:
            raise NeurodetError(f"{self.path} has no stock layers, because {self.lacks_layers}")
        with self.opened() as file:
            limit = int(hdf5.value_of(file, "neurodet/step_limit"))
            return Form(list(map(StockLayer.from_fields, self.groups)), limit)

    def check(self) -> None:
        """Without a checksum, biases and thresholds can still be compared with `/layer`."""
        super().check()
        if self.is_sealed:
            return
        unseen = dict(self.network.neurons)
        with self.opened() as file:
            for group in (file["layer"][str(i)] for i in range(len(file["layer"]))):
                if "bias" in group and (name := hdf5.value_of(group, "node")) in unseen:
                    neurons = unseen.pop(name)
                    biases = comparator_biases(neurons, self.network.levels)
                    if not np.array_equal(biases.ravel(), hdf5.value_of(group, "bias")):
                        raise NeurodetError(
                            f"{self.path} contradicts itself in layer {name}. It {DAMAGED}"
                        )


def obstacle(network: Network) -> str | None:
    """Why stock layers cannot compute a network, if they cannot."""
    try:
        comparator_form(network)
    except NeurodetError as error:
        return str(error)
    return None
