"""The blueprint as the JSON in checkpoints and `.net` files. `docs/format.md` specifies it.

A record is a layer, so a weighted node and its neuron share one. What is usual is left out. Where
all neurons are alike, their levels or slopes are stored beside the JSON, as are the pools' gains.
"""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, Literal

from pydantic import BaseModel

from neurodet.errors import NeurodetError, unhandled
from neurodet.graph.blueprint import Blueprint, Resize
from neurodet.graph.builder import current_of, pool_window
from neurodet.graph.formula import Formula, leaky
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import (
    POOLS,
    Activation,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    MaxPool,
    Neuron,
    Node,
    Pooling,
    Slice,
    Spike,
    Staircase,
    Upsample,
    Weighted,
)
from neurodet.graph.size import Size
from neurodet.graph.window import Window
from neurodet.heads.anchors import Anchors
from neurodet.heads.formats import FORMATS

RGB = 3


class _Neuron(BaseModel):
    """An activation has only a formula, QCFS has only levels, and a staircase has all three."""

    formula: Formula | None = None
    lowest: int = 0
    levels: int | None = None


class _Record(BaseModel):
    name: str
    sources: tuple[str, ...]
    kind: Pooling = "max"
    channels: int = 0
    kernel: int = 1
    stride: int = 1
    op: Literal["conv", "head", "add", "attention", "pool", "upsample", "concat", "slice"]
    window: Window | None = None
    groups: int = 1
    heads: int = 1
    divisor: int | None = None
    picks: tuple[int, ...] = ()
    neuron: _Neuron | None = None


class _Records(BaseModel):
    nodes: list[_Record]


class _Stored(BaseModel):
    graph: _Records
    classes: tuple[str, ...]
    anchors: Anchors = ()
    size: int | tuple[int, int]
    decoding: str
    resize: Resize
    channels: int = RGB
    stacks: tuple[int, ...] = ()
    spreads: tuple[float, ...] = ()
    grids: int = 0
    bins: int = 0


def describe(blueprint: Blueprint) -> dict[str, Any]:
    """The blueprint in plain values."""
    graph, records = blueprint.graph, dict[str, dict[str, Any]]()
    for node in graph.nodes:
        record = records.setdefault(node.layer, {"name": node.layer, "sources": node.sources})
        record |= _fields(node, graph)
    if graph.is_plain or slopes(graph):
        for record in records.values():
            record.pop("neuron", None)
    form = blueprint.head_format
    return (
        {"graph": {"nodes": list(records.values())}, "classes": blueprint.classes}
        | {"size": blueprint.size.plain, "resize": blueprint.resize}
        | {"decoding": form.name, **asdict(form)}
        | ({"channels": blueprint.channels} if blueprint.channels != RGB else {})
        | ({"stacks": blueprint.stacks} if blueprint.stacks else {})
    )


def slopes(graph: Graph) -> dict[str, float]:
    """Each layer's slope, if every neuron is a leaky activation."""
    neurons = [node for node in graph.nodes if isinstance(node, Neuron)]
    found = {a.layer: a.formula.slope for a in graph.all(Activation) if a.formula.slope is not None}
    return found if len(found) == len(neurons) else {}


def to_json(blueprint: Blueprint) -> str:
    return _Stored(**describe(blueprint)).model_dump_json(exclude_unset=True)


def from_json(text: str | bytes, levels: int | None, slopes: Mapping[str, float] = {}) -> Blueprint:
    """A layer whose record has no neuron gets QCFS with `levels`, or without those, its slope."""
    stored, nodes = _Stored.model_validate_json(text), list[Node]()
    for record in stored.graph.nodes:
        nodes.append(node := _node(record))
        if isinstance(node, Weighted) and record.op != "head":
            usual = (
                {"formula": leaky(slopes.get(node.layer, 0))}
                if levels is None
                else {"levels": levels}
            )
            nodes.append(_neuron(record.neuron or _Neuron.model_validate(usual), node))
    if (kind := FORMATS.get(stored.decoding)) is None:
        raise NeurodetError(f"its heads have the unknown format {stored.decoding!r}")
    form = kind(**{field.name: getattr(stored, field.name) for field in fields(kind)})
    width, height = Size.of(stored.size)
    graph = Graph(tuple(nodes), (stored.channels, height, width))
    return Blueprint(graph, stored.classes, form, stored.resize, stored.stacks)


def _fields(node: Node, graph: Graph) -> dict[str, Any]:
    match node:
        case Conv():
            size, stride = node.window.rows.size, node.window.rows.stride
            usual = size % 2 and node.window == Window.square(size, stride)
            return (
                {"op": "head" if node in graph.heads else "conv", "channels": node.channels}
                | ({"kernel": size, "stride": stride} if usual else {"window": asdict(node.window)})
                | ({"groups": node.groups} if node.groups > 1 else {})
            )
        case Add():
            return {"op": "add"}
        case Attention():
            return {"op": "attention", "heads": node.heads, "divisor": node.divisor}
        case Activation():
            return {"neuron": {"formula": asdict(node.formula)}}
        case Spike():
            return {"neuron": {"levels": node.levels}}
        case Staircase():
            return {
                "neuron": {
                    "formula": asdict(node.formula),
                    "lowest": node.lowest,
                    "levels": node.levels,
                }
            }
        case MaxPool() | AvgPool():
            size, kind = node.window.rows.size, "max" if isinstance(node, MaxPool) else "avg"
            usual = node.window == pool_window(size)
            return {"op": "pool", "kind": kind} | (
                {"kernel": size} if usual else {"window": asdict(node.window)}
            )
        case Upsample():
            return {"op": "upsample"}
        case Concat():
            return {"op": "concat"}
        case Slice():
            return {"op": "slice", "picks": node.channels}
        case _:
            unhandled(node, "the file format")


def _node(record: _Record) -> Node:
    name, sources = record.name, record.sources
    match record.op:
        case "conv" | "head":
            window = record.window or Window.square(record.kernel, record.stride)
            name = name if record.op == "head" else current_of(name)
            return Conv(name, sources, record.channels, window, record.groups)
        case "add":
            return Add(current_of(name), sources)
        case "attention":
            return Attention(current_of(name), sources, record.heads, record.divisor)
        case "pool":
            return POOLS[record.kind](name, sources, record.window or pool_window(record.kernel))
        case "upsample":
            return Upsample(name, sources)
        case "concat":
            return Concat(name, sources)
        case "slice":
            return Slice(name, sources, record.picks)
        case _:
            unhandled(record.op, "the file format")


def _neuron(stored: _Neuron, current: Weighted) -> Neuron:
    name, sources = current.layer, (current.name,)
    if stored.formula is None:
        return Spike(name, sources, stored.levels or 0)
    if stored.levels is None:
        return Activation(name, sources, stored.formula)
    return Staircase(name, sources, stored.formula, stored.lowest, stored.levels)
