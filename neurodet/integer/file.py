"""The `.net` file, whose `/neurodet` group is the integer network: see `docs/format.md`."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py

from neurodet import limits
from neurodet.errors import NeurodetError, reading
from neurodet.files import Kind
from neurodet.graph import stored
from neurodet.graph.nodes import AvgPool
from neurodet.integer import hdf5, seal
from neurodet.integer.network import Network, Neurons, Readout

VERSION = 2
WHAT = "neurodet .net file"
NETWORK = Kind(
    "an exported network", (b"\x89HDF", b"neurodet", b"blueprint"), (".net", ".h5", ".hdf5")
)
DAMAGED = "is damaged, or was edited after its export: export it again"


def encode(network: Network, notes: Mapping[str, Any], groups: Mapping[str, Any]) -> bytes:
    """A sealed file. Its caller may add `notes` to `/neurodet`, and `groups` beside it."""
    vectors = {**network.neurons, **network.readouts}
    layers = {
        name: {"weight": weight} | {k: v for k, v in vars(vectors[name]).items() if v is not None}
        for name, weight in network.weights.items()
    }
    own = {
        "version": VERSION,
        "checksum": seal.BLANK.decode(),
        **notes,
        "blueprint": stored.to_json(network.blueprint),
        "levels": network.levels,
        "layers": layers | {pool.name: {"gain": pool.gain} for pool in network.graph.all(AvgPool)},
    }
    # From this version on, HDF5 has checksums on its own structure, so damage cannot crash it.
    with h5py.File(buffer := io.BytesIO(), "w", libver=("v110", "v110")) as file:
        hdf5.write(file, {"neurodet": own})
        hdf5.write(file, groups, compression="gzip", compression_opts=1)
    return seal.sealed(buffer.getvalue())


@dataclass(frozen=True, eq=False)
class NetFile:
    """A file's content, held in memory so that a later export cannot change it."""

    path: Path
    content: bytes

    @classmethod
    def read(cls, path: Path) -> Self:
        with reading(path, WHAT):
            limits.check("its size in bytes", path.stat().st_size, limits.FILE_BYTES)
            return cls(path, path.read_bytes())

    @contextmanager
    def opened(self) -> Iterator[h5py.File]:
        with reading(self.path, WHAT), h5py.File(io.BytesIO(self.content)) as file:
            yield file

    @property
    def is_sealed(self) -> bool:
        return seal.MARK in self.content

    @property
    def fails_checksum(self) -> bool:
        if self.is_sealed:
            return not seal.intact(self.content)
        with self.opened() as file:
            return "checksum" in file["neurodet"]  # the seal itself is what was damaged

    def check(self) -> None:
        """Refuse a file that is not as it was exported."""
        try:
            _ = self.network
        except NeurodetError as error:
            if self.is_sealed and self.fails_checksum:
                raise NeurodetError(f"{error}. It {DAMAGED}") from None
            raise
        if self.fails_checksum:
            raise NeurodetError(f"{self.path} fails its checksum. It {DAMAGED}")

    @cached_property
    def network(self) -> Network:
        with self.opened() as file:
            if "neurodet" not in file:
                raise NeurodetError("it has no /neurodet group, so neurodet did not export it")
            limits.check_version(int(hdf5.value_of(file, "neurodet/version")), VERSION)
            return _network(hdf5.Reader(limits.WEIGHTS + 2**26).read(file["neurodet"]))


def _network(own: dict[str, Any]) -> Network:
    blueprint, layers = stored.from_json(own["blueprint"], int(own["levels"])), own["layers"]
    graph, heads = blueprint.graph, [head.layer for head in blueprint.graph.heads]
    pools = [replace(pool, gain=int(layers[pool.name]["gain"])) for pool in graph.all(AvgPool)]
    weights = {node.layer: layers[node.layer].pop("weight") for node in graph.weighted}
    return Network(
        blueprint.replacing(pools) if pools else blueprint,
        weights,
        {name: Neurons(**layers[name]) for name in weights if name not in heads},
        {name: Readout(**layers[name]) for name in heads},
    )
