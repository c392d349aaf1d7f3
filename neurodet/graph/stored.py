"""The blueprint as the JSON in checkpoints and `.net` files. `docs/format.md` specifies it.

A record is a layer, so a convolution and its neuron share one. Levels, slopes and gains are stored
beside the JSON, each file in its own way.
"""

from typing import Any, Literal

from pydantic import BaseModel

from neurodet import limits
from neurodet.errors import NeurodetError, unhandled
from neurodet.graph.blueprint import Blueprint, Resize
from neurodet.graph.builder import activated, pool_window
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import (
    POOLS,
    Activation,
    AvgPool,
    Concat,
    Conv,
    MaxPool,
    Node,
    Pooling,
    Spike,
    Upsample,
)
from neurodet.graph.window import Window
from neurodet.heads.anchors import Anchors
from neurodet.heads.formats import FORMATS

CONV_WINDOWS = {Window.square(size, stride) for size in (1, 3, 5, 7) for stride in (1, 2)}
POOL_WINDOWS = {pool_window(size) for size in (2, 3, 5, 7, 9, 11, 13)}


class _Record(BaseModel):
    name: str
    sources: tuple[str, ...]
    kind: Pooling = "max"
    channels: int = 0
    kernel: int = 1
    stride: int = 1
    op: Literal["conv", "head", "pool", "upsample", "concat"]


class _Records(BaseModel):
    nodes: list[_Record]


class _Stored(BaseModel):
    graph: _Records
    classes: tuple[str, ...]
    anchors: Anchors
    size: int
    decoding: str
    resize: Resize


def describe(blueprint: Blueprint) -> dict[str, Any]:
    """The blueprint in plain values. One that a file cannot hold is refused."""
    graph = blueprint.graph
    if len({spike.levels for spike in graph.all(Spike)} | {0 for _ in graph.all(Activation)}) > 1:
        raise NeurodetError(
            "every activation must be QCFS with the same levels, or none: give the float model "
            "that it came from to `neurodet convert`"
        )
    records = [
        {"name": node.layer, "sources": node.sources} | fields
        for node in graph.nodes
        if (fields := _fields(node, graph))
    ]
    own = {"classes": blueprint.classes, "size": blueprint.size, "resize": blueprint.resize}
    return {"graph": {"nodes": records}} | own | blueprint.head_format.describe()


def to_json(blueprint: Blueprint) -> str:
    return _Stored(**describe(blueprint)).model_dump_json(exclude_unset=True)


def from_json(text: str | bytes) -> Blueprint:
    """Every neuron comes back as a leaky activation, for the file's reader to replace."""
    stored = _Stored.model_validate_json(text)
    limits.check_side(stored.size)
    if stored.decoding not in FORMATS:
        raise NeurodetError(f"its heads have the unknown format {stored.decoding!r}")
    nodes = tuple(node for record in stored.graph.nodes for node in _nodes(record))
    graph = Graph(nodes, (3, stored.size, stored.size))
    return Blueprint(graph, stored.classes, FORMATS[stored.decoding](stored.anchors), stored.resize)


def _fields(node: Node, graph: Graph) -> dict[str, Any] | None:
    match node:
        case Conv():
            if node.window not in CONV_WINDOWS or node.groups != 1:
                raise _cannot_store(node, "convolution")
            axis, op = node.window.rows, "head" if node in graph.heads else "conv"
            return {"channels": node.channels, "kernel": axis.size, "stride": axis.stride, "op": op}
        case Activation() | Spike():
            return None
        case MaxPool() | AvgPool():
            if node.window not in POOL_WINDOWS:
                raise _cannot_store(node, "pool")
            kind = "max" if isinstance(node, MaxPool) else "avg"
            return {"kind": kind, "kernel": node.window.rows.size, "op": "pool"}
        case Upsample():
            return {"op": "upsample"}
        case Concat():
            return {"op": "concat"}
        case _:
            unhandled(node, "the file format")


def _nodes(record: _Record) -> tuple[Node, ...]:
    name, sources, window = record.name, record.sources, Window.square(record.kernel, record.stride)
    match record.op:
        case "conv":
            (source,) = sources
            return activated(name, source, record.channels, window)
        case "head":
            return (Conv(name, sources, record.channels, window),)
        case "pool":
            return (POOLS[record.kind](name, sources, pool_window(record.kernel)),)
        case "upsample":
            return (Upsample(name, sources),)
        case "concat":
            return (Concat(name, sources),)
        case _:
            unhandled(record.op, "the file format")


def _cannot_store(node: Conv | MaxPool | AvgPool, what: str) -> NeurodetError:
    size, stride = node.window.kernel, node.window.stride
    return NeurodetError(
        f"layer {node.layer}: this {what}, of size {size} and stride {stride}, is not supported"
    )
