"""Importing Darknet detectors of the YOLOv2 kind, such as YOLO-LITE."""

import configparser
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from neurodet.errors import NeurodetError, reading
from neurodet.graph.architectures import Builder
from neurodet.graph.blueprint import Blueprint
from neurodet.graph.nodes import IMAGE
from neurodet.models.detector import Detector

Section = tuple[str, Mapping[str, str]]

SLOPES = {"leaky": 0.1, "relu": 0.0}
ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool"}
EPSILON = 1e-6


def import_darknet(weights: Path, cfg: Path, names: Sequence[str] | None) -> Detector:
    """Without `names`, the classes are called by their numbers."""
    with reading(cfg, "Darknet cfg"):
        sections = _sections(cfg.read_text("utf-8-sig", "replace"))
        blueprint = _blueprint(sections, names)
        detector = Detector(blueprint)
        convs = [options for kind, options in sections if kind == "convolutional"]
        normed = [bool(int(options.get("batch_normalize", 0))) for options in convs]
    for layer, options in zip(detector.hidden, convs, strict=False):
        layer.slope = SLOPES[options["activation"]]
    with reading(weights, "Darknet weights file"):
        _fill(detector, weights, normed, cfg)
    return detector


def _sections(text: str) -> list[Section]:
    # Sections repeat in a cfg and may not in an INI file, so each gets a number.
    numbers = itertools.count()
    text = re.sub(r"(?m)^\[", lambda _: f"[{next(numbers)} ", re.sub(r"[ \t]|[#;].*", "", text))
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.read_string(text, "the file")
    kinds = [name.partition(" ")[2] for name in parser.sections()]
    return [(ALIASES.get(k, k), parser[n]) for k, n in zip(kinds, parser.sections(), strict=True)]


def _blueprint(sections: list[Section], names: Sequence[str] | None) -> Blueprint:
    kinds = [kind for kind, _ in sections]
    if unknown := sorted(set(kinds) - {"net", "convolutional", "maxpool", "region"}):
        raise NeurodetError(f"it has layers that are not supported: {', '.join(unknown)}")
    if kinds[:1] != ["net"] or kinds[-2:] != ["convolutional", "region"]:
        raise NeurodetError("it must start with [net] and end with [convolutional] and [region]")
    (_, top), *layers, (_, region) = sections
    size = int(top["width"])
    _require("[net]", top, height=size, channels=3)
    _require("[region]", {"softmax": "0", **region}, coords=4, softmax=1, tree=None)

    net, x = Builder(), IMAGE
    for i, (kind, options) in enumerate(layers):
        where, last = f"layer {i}", i == len(layers) - 1
        kernel, stride = int(options.get("size", 1)), int(options.get("stride", 1))
        if kind != "convolutional":
            _require(where, {"size": str(stride), "stride": "1", **options}, size=2, stride=2)
            x = net.pool(x, "max")
            continue
        padding = kernel // 2 if int(options.get("pad", 0)) else options.get("padding", 0)
        _require(where, {**options, "padding": str(padding)}, padding=kernel // 2)
        _require(where, options, groups=1, dilation=1, binary=0, xnor=0)
        activation = options.get("activation", "logistic")
        if activation not in (["linear"] if last else SLOPES):
            raise NeurodetError(f"{where}: the activation {activation} is not supported there")
        if last:
            _require(where, options, stride=1, batch_normalize=0)
            x = net.head(x, int(options["filters"]), kernel)
        else:
            x = net.conv(x, int(options["filters"]), kernel, stride)

    graph, classes = net.graph(), int(region["classes"])
    if names and len(names) != classes:
        raise NeurodetError(f"it has {classes} classes, but there are {len(names)} names")
    cell = size / graph.shapes(size, size)[x][1]
    sides = [float(side) * cell for side in region["anchors"].split(",") if side]
    anchors = tuple(zip(sides[0::2], sides[1::2], strict=True))
    names = names or [str(i) for i in range(min(classes, graph.channels[x]))]
    resize = "letterbox" if int(top.get("letter_box", 0)) else "stretch"
    return Blueprint(graph, tuple(names), (anchors,), size, "region", resize)  # type: ignore[arg-type]


def _require(where: str, options: Mapping[str, str], **settings: int | None) -> None:
    for name, wanted in settings.items():
        if name in options and options[name] != str(wanted):
            raise NeurodetError(f"{where}: {name}={options[name]} is not supported")


@torch.no_grad()
def _fill(detector: Detector, path: Path, normed: list[bool], cfg: Path) -> None:
    major, minor = np.fromfile(path, "<i4", 2).tolist()
    header = 20 if major * 10 + minor >= 2 else 16  # the count of images seen grew to 64 bits
    layers = [detector[conv.name] for conv in detector.graph.convs]
    sizes = [
        size
        for layer, norm in zip(layers, normed, strict=True)
        for size in (*[layer.node.channels] * (4 if norm else 1), layer.conv.weight.numel())
    ]
    if path.stat().st_size != header + 4 * sum(sizes):
        raise NeurodetError(
            f"it has {path.stat().st_size:,} bytes, but {cfg.name} needs "
            f"{header + 4 * sum(sizes):,}: it is truncated, or belongs to another cfg"
        )
    arrays = iter(torch.from_numpy(np.fromfile(path, "<f4", offset=header)).split(sizes))
    for layer, norm in zip(layers, normed, strict=True):
        bias = next(arrays)
        if norm and layer.norm:
            layer.norm.bias.copy_(bias)
            layer.norm.weight.copy_(next(arrays))
            layer.norm.running_mean, layer.norm.running_var = next(arrays), next(arrays)
            layer.norm.eps = EPSILON
            layer.conv.weight.copy_(next(arrays).view_as(layer.conv.weight))
        else:
            layer.assign(next(arrays).view_as(layer.conv.weight), bias)
