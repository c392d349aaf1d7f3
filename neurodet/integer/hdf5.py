"""Nested dictionaries as HDF5 groups, read without trusting the file."""

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from neurodet import limits
from neurodet.errors import NeurodetError


def write(group: h5py.Group, values: Mapping[str, Any], **filters: Any) -> None:
    for name, value in values.items():
        if isinstance(value, Mapping):
            write(group.create_group(name), value, **filters)
        elif isinstance(value, str):
            # Strings of varying length share a heap, in which damage can make HDF5 loop forever.
            group[name] = np.array(text := value.encode(), h5py.string_dtype(length=len(text)))
        elif np.ndim(value) > 1:
            # A staircase's table is mostly runs of one count.
            own = {"compression": "gzip"} if name == "table" else {}
            group.create_dataset(
                name, data=value, chunks=value.shape, fletcher32=True, **own | filters
            )
        else:
            group[name] = value


class Reader:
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
            values[name] = value_of(group, name)
        return values


def value_of(group: h5py.Group, name: str) -> Any:
    item = group[name]
    if item.external or item.is_virtual or item.nbytes > limits.FILE_BYTES:
        raise NeurodetError(f"{item.name} is too large, or keeps its data in another file")
    value = item[()]
    return value.decode() if isinstance(value, bytes) else value
