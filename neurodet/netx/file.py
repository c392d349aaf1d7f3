"""Reading and writing `.net` files. `docs/format.md` specifies them."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError, reading
from neurodet.files import Kind
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.network import Network, Neurons, Readout, comparator_biases
from neurodet.graph.nodes import Pool
from neurodet.netx import seal
from neurodet.netx.comparators import Form, comparator_form
from neurodet.netx.layers import StockLayer

VERSION = 1
WHAT = "neurodet .net file"
NETWORK = Kind(
    "an exported network", (b"\x89HDF", b"neurodet", b"blueprint"), (".net", ".h5", ".hdf5")
)
DAMAGED = "is damaged, or was edited after its export: export it again"


@dataclass(frozen=True, eq=False)
class NetFile:
    """A file's content, held in memory so that a later export cannot change it."""

    path: Path
    content: bytes

    @classmethod
    def read(cls, path: Path) -> NetFile:
        with reading(path, WHAT):
            limits.check("its size in bytes", path.stat().st_size, limits.FILE_BYTES)
            return cls(path, path.read_bytes())

    @classmethod
    def of(cls, network: Network, path: Path, stamp: str = "") -> NetFile:
        form, buffer = comparator_form(network), io.BytesIO()
        layers = {
            name: vars(layer) for name, layer in {**network.neurons, **network.readouts}.items()
        }
        own = {
            "version": VERSION,
            "checksum": seal.BLANK.decode(),
            **({"source": stamp} if stamp else {}),
            "blueprint": network.blueprint.to_json(),
            "levels": network.levels,
            "target": network.target,
            "step_limit": form.step_limit,
            "layers": layers | {name: {"gain": gain} for name, gain in network.gains.items()},
        }
        # From this version on, HDF5 has checksums on its own structure, so damage cannot crash it.
        with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
            _write(file, {"neurodet": own})
            stock = {str(i): layer.fields() for i, layer in enumerate(form.layers)}
            _write(file, {"layer": stock}, compression="gzip", compression_opts=1)
        return cls(path, seal.sealed(buffer.getvalue()))

    def checked(self) -> NetFile:
        """Refuse a file that is not as it was exported."""
        try:
            network = self.network
        except NeurodetError as error:
            if seal.MARK not in self.content or seal.intact(self.content):
                raise
            raise NeurodetError(f"{error}. It {DAMAGED}") from None
        if self.fails_checksum:
            raise NeurodetError(f"{self.path} fails its checksum. It {DAMAGED}")
        if seal.MARK not in self.content and (layer := self._contradicted(network)):
            raise NeurodetError(f"{self.path} contradicts itself in layer {layer}. It {DAMAGED}")
        return self

    @property
    def fails_checksum(self) -> bool:
        if seal.MARK in self.content:
            return not seal.intact(self.content)
        with reading(self.path, WHAT), h5py.File(io.BytesIO(self.content)) as file:
            return "checksum" in file["neurodet"]  # the seal itself is what was damaged

    def _contradicted(self, network: Network) -> str | None:
        """Without a checksum, biases and thresholds can still be compared with `/layer`."""
        unseen = dict(network.neurons)
        with reading(self.path, WHAT), h5py.File(io.BytesIO(self.content)) as file:
            for group in map(file["layer"].get, map(str, range(len(file["layer"])))):
                if "bias" in group and (layer := unseen.pop(name := _value(group, "node"), None)):
                    biases = comparator_biases(layer.bias, layer.threshold, network.levels)
                    if not np.array_equal(biases.ravel(), _value(group, "bias")):
                        return name
        return None

    @cached_property
    def network(self) -> Network:
        with reading(self.path, WHAT), h5py.File(io.BytesIO(self.content)) as file:
            if "neurodet" not in file:
                raise NeurodetError("it has no /neurodet group, so neurodet did not export it")
            limits.check_version(int(_value(file, "neurodet/version")), VERSION)
            own = _Reader(limits.WEIGHTS + 2**26).read(file["neurodet"])
            blueprint, layers = Blueprint.from_json(own["blueprint"]), own["layers"]
            graph = blueprint.graph
            pools = [node for node in graph.nodes if isinstance(node, Pool) and node.kind == "avg"]
            return Network(
                blueprint,
                int(own["levels"]),
                {c.name: Neurons(**layers[c.name]) for c in graph.convs if not c.is_head},
                {head.name: Readout(**layers[head.name]) for head in graph.heads},
                {pool.name: int(layers[pool.name]["gain"]) for pool in pools},
                own["target"],
            )

    @cached_property
    def groups(self) -> list[dict[str, Any]]:
        """The fields of each group in `/layer`, as stored."""
        with reading(self.path, WHAT), h5py.File(io.BytesIO(self.content)) as file:
            stored = _Reader(limits.FILE_BYTES).read(file["layer"])
            return [stored[str(i)] for i in range(len(stored))]

    @cached_property
    def form(self) -> Form:
        with reading(self.path, WHAT), h5py.File(io.BytesIO(self.content)) as file:
            return Form(list(map(_layer, self.groups)), int(_value(file, "neurodet/step_limit")))


def _layer(fields: dict[str, Any]) -> StockLayer:
    known = {name: fields[name] for name in StockLayer.__dataclass_fields__ if name in fields}
    for name in ("sources", "shape"):
        known[name] = tuple(known[name].tolist())
    for name in known.keys() & {"copies", "stride", "padding", "groups"}:
        known[name] = int(np.ravel(known[name])[0])
    return StockLayer(**known)


def _write(group: h5py.Group, values: Mapping[str, Any], **filters: Any) -> None:
    for name, value in values.items():
        if isinstance(value, Mapping):
            _write(group.create_group(name), value, **filters)
        elif isinstance(value, str):
            # Strings of varying length share a heap, in which damage can make HDF5 loop forever.
            group[name] = np.array(text := value.encode(), h5py.string_dtype(length=len(text)))
        elif np.ndim(value) > 1:
            group.create_dataset(name, data=value, chunks=value.shape, fletcher32=True, **filters)
        else:
            group[name] = value


class _Reader:
    """Reads a group into dictionaries, within one budget of bytes."""

    def __init__(self, budget: int) -> None:
        self.budget, self.bytes = budget, 0

    def read(self, group: h5py.Group) -> dict[str, Any]:
        values = {}
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise NeurodetError(f"{name} is a link, where data is expected")
            if isinstance(item := group[name], h5py.Group):
                values[name] = self.read(item)
                continue
            self.bytes += item.nbytes
            limits.check("the number of bytes that it claims", self.bytes, self.budget, 0)
            values[name] = _value(group, name)
        return values


def _value(group: h5py.Group, name: str) -> Any:
    item = group[name]
    if item.external or item.is_virtual or item.nbytes > limits.FILE_BYTES:
        raise NeurodetError(f"{item.name} is too large, or keeps its data in another file")
    value = item[()]
    return value.decode() if isinstance(value, bytes) else value
