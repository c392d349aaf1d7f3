"""Importing Darknet detectors of the YOLOv2 kind, such as YOLO-LITE."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from neurodet import limits
from neurodet.data.classes import numbered
from neurodet.errors import NeurodetError, reading, unsupported
from neurodet.graph.blueprint import Blueprint, Resize
from neurodet.graph.builder import Builder
from neurodet.graph.nodes import IMAGE, Activation
from neurodet.heads.formats import Region
from neurodet.nn.detector import Detector

Section = tuple[str, Mapping[str, str]]

SLOPES = {"leaky": 0.1, "relu": 0.0}
ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool"}
EPSILON = 1e-6
TRAINING_OPTIONS = {
    *("stopbackward", "onlyforward", "dont_update", "burnin_update", "train_only_bn", "dontsave"),
    *("learning_rate", "smooth", "grad_centr", "bias_match", "jitter", "resize", "rescore"),
    *("object_scale", "noobject_scale", "class_scale", "coord_scale", "mask_scale", "absolute"),
    *("thresh", "random", "max", "focal_loss", "max_delta", "log", "sqrt"),
    *("ignore_thresh", "truth_thresh", "iou_thresh", "iou_loss", "iou_normalizer"),
}
"""What a layer may set without changing what it computes. Any other option must be 0, or read."""


def import_darknet(
    weights: Path, cfg: Path, names: Sequence[str] | None, size: int | None = None
) -> Detector:
    """Without `names`, the classes are called by their numbers. `size` replaces the cfg's."""
    with reading(cfg, "Darknet cfg"):
        sections = _sections(cfg.read_text("utf-8-sig", "replace"))
        trained = _trained_size(sections, required=size is None)
        blueprint = _blueprint(sections, names, (trained or 0) if size is None else size)
        detector = Detector(blueprint)
        detector.trained_size = trained
        convs = [options for kind, options in sections if kind == "convolutional"]
        normed = [bool(int(options.get("batch_normalize", 0))) for options in convs]
    activations = zip(blueprint.graph.all(Activation), convs, strict=False)
    detector.change(replace(a, slope=SLOPES[options["activation"]]) for a, options in activations)
    with reading(weights, "Darknet weights file"):
        _fill(detector, weights, normed, cfg)
    return detector


def _sections(text: str) -> list[Section]:
    """Sections repeat, and of a repeated option Darknet takes the first."""
    sections: list[tuple[str, dict[str, str]]] = []
    for line in re.sub(r"[ \t]|[#;].*", "", text).split():
        name, equals, value = line.partition("=")
        if line.startswith("["):
            sections.append((ALIASES.get(line.strip("[]"), line.strip("[]")), {}))
        elif equals and sections:
            sections[-1][1].setdefault(name, value)
        else:
            raise NeurodetError(f"{line!r} is neither a [section] nor an option=value in one")
    kinds = [kind for kind, _ in sections]
    if unknown := sorted(set(kinds) - {"net", "convolutional", "maxpool", "region"}):
        raise unsupported(f"it has layers that are not supported: {', '.join(unknown)}")
    if kinds[:1] != ["net"] or kinds[-2:] != ["convolutional", "region"]:
        raise unsupported("it must start with [net] and end with [convolutional] and [region]")
    return list(sections)


def _trained_size(sections: list[Section], required: bool) -> int | None:
    width, height = (int(sections[0][1][side]) for side in ("width", "height"))
    if width == height and width % 32 == 0:
        return width
    if required:
        raise NeurodetError(
            f"its input is {width}x{height}, and must be a square with a side that is a multiple "
            f"of 32: add --size {32 * math.ceil(max(width, height) / 32)}"
        )
    return None


def _blueprint(sections: list[Section], names: Sequence[str] | None, size: int) -> Blueprint:
    limits.check_side(size)
    (_, top), *layers, (_, region) = sections
    _require("[net]", top, read=top, channels=3)
    read: Collection[str] = ("anchors", "classes", "num")
    _require("[region]", {"softmax": "0", **region}, read, coords=4, softmax=1)

    net, x, side = Builder(), IMAGE, size
    for i, (kind, options) in enumerate(layers):
        where, last = f"layer {i}", i == len(layers) - 1
        kernel, stride = int(options.get("size", 1)), int(options.get("stride", 1))
        strides = {"stride_x": stride, "stride_y": stride}
        if kind != "convolutional":
            pool = {"size": str(stride), "stride": "1", **options}
            _require(where, pool, ["padding"], size=2, stride=2, out_channels=1, **strides)
            # Darknet pads by 1 unless told otherwise, which tells only on an odd grid.
            if (padding := int(options.get("padding", 1))) not in ((0,) if side % 2 else (0, 1)):
                raise unsupported(
                    f"{where}: padding={padding} is not supported on a grid of {side}"
                )
            x, side = net.pool(x, "max"), side // 2
            continue
        padding = kernel // 2 if int(options.get("pad", 0)) else int(options.get("padding", 0))
        fixed = {"padding": kernel // 2, "groups": 1, "dilation": 1, **strides}
        fixed |= {"stride": 1, "batch_normalize": 0} if last else {}
        read = ("filters", "size", "stride", "pad", "activation", "batch_normalize")
        _require(where, {**options, "padding": str(padding)}, read, **fixed)
        activation = options.get("activation", "logistic")
        if activation not in (["linear"] if last else SLOPES):
            raise unsupported(f"{where}: the activation {activation} is not supported there")
        if last:
            x = net.head(x, int(options["filters"]), kernel)
        else:
            x = net.conv(x, int(options["filters"]), kernel, stride)
        side = -(-side // stride)

    graph, classes = net.graph(size), int(region["classes"])
    if names and len(names) != classes:
        raise NeurodetError(f"it has {classes} classes, but there are {len(names)} names")
    cell = size / graph.values[x].grid[0]
    sides = [float(value) * cell for value in region["anchors"].split(",") if value]
    if len(sides) != 2 * int(region.get("num", len(sides) // 2)):
        raise NeurodetError(f"it has num={region.get('num')}, but {len(sides)} values in `anchors`")
    anchors = tuple(zip(sides[0::2], sides[1::2], strict=True))
    names = names or numbered(min(classes, graph.values[x].channels))
    resize: Resize = "letterbox" if int(top.get("letter_box", 0)) else "stretch"
    return Blueprint(graph, tuple(names), Region((anchors,)), resize)


def _require(where: str, options: Mapping[str, str], read: Collection[str], **fixed: int) -> None:
    """Refuse an option that differs from its `fixed` value, or is set but is not `read`."""
    for name, value in options.items():
        harmless = name not in fixed and (name in read or name in TRAINING_OPTIONS)
        if not harmless and value.removesuffix(".0") != str(fixed.get(name, 0)):
            raise unsupported(f"{where}: {name}={value} is not supported")


@torch.no_grad()
def _fill(detector: Detector, path: Path, normed: list[bool], cfg: Path) -> None:
    major, minor = np.fromfile(path, "<i4", 2).tolist()
    header = 20 if major * 10 + minor >= 2 else 16  # the count of images seen grew to 64 bits
    layers = [detector[conv.layer] for conv in detector.graph.convs]
    sizes = [
        size
        for layer, norm in zip(layers, normed, strict=True)
        for size in (*[layer.conv.out_channels] * (4 if norm else 1), layer.conv.weight.numel())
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
