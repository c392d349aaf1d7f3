"""Whether the two halves of a `.net` file describe the same network."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from neurodet.analysis.comparison import Row
from neurodet.integer.file import DAMAGED
from neurodet.targets.netx.comparators import comparator_form
from neurodet.targets.netx.file import NetxFile, obstacle


def consistency(file: NetxFile) -> list[Row]:
    """For each node, the values in `/layer` against those that `/neurodet` implies."""
    rows: dict[str, Row] = {}
    layers = [] if obstacle(file.network) else comparator_form(file.network).layers
    pairs = zip_longest(
        (layer.fields() for layer in layers), file.groups, fillvalue=dict[str, Any]()
    )
    for i, (wanted, stored) in enumerate(pairs):
        node = wanted.get("node", "(extra)")
        row = rows.setdefault(node, Row("file", "stored", node))
        for path, ours, theirs in _values(f"/layer/{i}", wanted, stored):
            same_shape = np.shape(ours) == np.shape(theirs)
            wrong = np.atleast_1d(np.asarray(ours) != np.asarray(theirs) if same_shape else True)
            row.neurons += wrong.size
            row.differing += int(wrong.sum())
            if row.differing and not row.first:
                index = np.argwhere(wrong)[0].tolist()
                channel = (
                    f", channel {index[0] // wanted['copies']}"
                    if path.endswith(("weight", "bias")) and wanted.get("copies")
                    else ""
                )
                row.first = f"layer {node}{channel}: {path}{index} does not follow from /neurodet"
    if file.fails_checksum:
        rows[""] = Row("file", "stored", "checksum", 1, differing=1, first=f"{file.path} {DAMAGED}")
    return list(rows.values())


def _values(path: str, ours: Any, theirs: Any) -> Iterator[tuple[str, Any, Any]]:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        yield path, ours, theirs
        return
    for name in ours | theirs:
        yield from _values(f"{path}/{name}", ours.get(name), theirs.get(name))
