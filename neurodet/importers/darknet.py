"""Importing Darknet's detectors, from YOLO-LITE to YOLOv4's kin."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from neurodet import limits
from neurodet.data.classes import numbered
from neurodet.errors import NeurodetError, reading, unsupported
from neurodet.graph import formula
from neurodet.graph.blueprint import Resize
from neurodet.graph.nodes import IMAGE, Conv
from neurodet.graph.size import Size
from neurodet.graph.window import HALVING, Axis, Window
from neurodet.heads.anchors import AnchorFormat
from neurodet.heads.formats import Darknet, Region
from neurodet.importers.assembly import Assembly, Filters, Norm
from neurodet.nn.detector import Detector

Options = Mapping[str, str]
Section = tuple[str, Options]

ACTIVATIONS = {
    "linear": formula.LINEAR,
    "leaky": formula.LEAKY,
    "relu": formula.RELU,
    "relu6": formula.RELU6,
    "swish": formula.SILU,
    "mish": formula.MISH,
    "logistic": formula.SIGMOID,
}
ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool"}
HEADS = ("region", "yolo")
KINDS = {"net", "convolutional", "maxpool", "route", "shortcut", "upsample", "dropout", *HEADS}
EPSILON = 1e-6
TRAINING_OPTIONS = {
    *("stopbackward", "onlyforward", "dont_update", "burnin_update", "train_only_bn", "dontsave"),
    *("learning_rate", "smooth", "grad_centr", "bias_match", "jitter", "resize", "rescore"),
    *("object_scale", "noobject_scale", "class_scale", "coord_scale", "mask_scale", "absolute"),
    *("thresh", "random", "max", "focal_loss", "max_delta", "log", "sqrt", "label_smooth_eps"),
    *(
        "ignore_thresh",
        "truth_thresh",
        "iou_thresh",
        "iou_loss",
        "iou_normalizer",
        "iou_thresh_kind",
    ),
    *("cls_normalizer", "obj_normalizer", "delta_normalizer", "objectness_smooth"),
    *("counters_per_class", "nms_kind", "beta_nms"),
}
"""What a layer may set without changing what it computes. Any other option must be 0, or read."""


def import_darknet(
    weights: Path, cfg: Path, names: Sequence[str] | None, size: Size | None = None
) -> Detector:
    """Without `names`, the classes are called by their numbers. `size` replaces the cfg's."""
    with reading(cfg, "Darknet cfg"):
        (_, top), *sections = _sections(cfg.read_text("utf-8-sig", "replace"))
        trained = _trained_size(top, required=size is None)
        model = _Model(size or trained or Size(0, 0), int(top.get("channels", 3)), sections)
        heads = sorted(model.heads, key=lambda head: -model.net.grid_size(head.name))
        form, classes = _format(heads), _classes(heads, names)
        form.check([model.net.values[head.name].channels for head in heads], len(classes))
    with reading(weights, "Darknet weights file"):
        model.fill(weights, cfg)
    with reading(cfg, "Darknet cfg"):
        resize: Resize = "letterbox" if int(top.get("letter_box", 0)) else "stretch"
        detector = model.net.detector([[head.name] for head in heads], classes, form, resize)
    detector.trained_size = trained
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
    if unknown := sorted(set(kinds) - KINDS):
        raise unsupported(f"it has layers that are not supported: {', '.join(unknown)}")
    if kinds[:1] != ["net"] or kinds[-1] not in HEADS:
        raise unsupported("it must start with [net], and end with [region] or [yolo]")
    limits.check("the number of layers", len(sections), limits.NODES)
    return list(sections)


def _trained_size(top: Options, required: bool) -> Size | None:
    size = Size(int(top["width"]), int(top["height"]))
    if size.width % 32 == size.height % 32 == 0:
        return Size.of(size)
    if required:
        raise NeurodetError(
            f"its input is {size.width}x{size.height}, and each side must be a multiple of 32: "
            f"add --size {Size(*(32 * math.ceil(side / 32) for side in size))}"
        )
    return None


@dataclass(frozen=True)
class _Head:
    name: str
    kind: str
    anchors: tuple[tuple[float, float], ...]
    classes: int
    spread: float


class _Model:
    def __init__(self, size: Size, channels: int, sections: list[Section]) -> None:
        self.net, self.heads = Assembly(size, channels), list[_Head]()
        self.normed: dict[str, bool] = {}
        """For each convolution, in the order of the weights file."""
        self.outputs: list[str] = []
        for i, (kind, options) in enumerate(sections):
            is_head = i + 1 < len(sections) and sections[i + 1][0] in HEADS
            self.outputs.append(self._layer(f"layer {i}", kind, options, is_head))

    def _layer(self, where: str, kind: str, options: Options, is_head: bool) -> str:
        net, x = self.net, self.outputs[-1] if self.outputs else IMAGE
        match kind:
            case "convolutional":
                return self._convolution(where, x, options, is_head)
            case "maxpool":
                _require(where, options, ("size", "stride", "padding"), out_channels=1)
                return net.pool(x, "max", _pool_window(options, net.values[x].grid))
            case "route":
                _require(where, options, ("layers", "groups", "group_id"))
                parts = [self._group(name, options) for name in self._named(options["layers"])]
                return net.concat(*parts) if len(parts) > 1 else parts[0]
            case "shortcut":
                _require(where, options, ("from", "activation"), alpha=1, beta=1)
                function = _activation(where, options.get("activation", "linear"))
                return net.add(x, *self._named(options["from"]), formula=function)
            case "upsample":
                _require(where, {"stride": "2", **options}, (), stride=2, scale=1)
                return net.upsample(x)
            case "dropout":
                return x
        if kind not in HEADS or not net.values[x].is_current:
            raise unsupported(f"{where}: [{kind}] cannot stand there")
        self.heads.append(self._head(where, kind, x, options))
        return x

    def _convolution(self, where: str, x: str, options: Options, is_head: bool) -> str:
        read = ("filters", "size", "stride", "pad", "padding", "groups", "dilation", "activation")
        size, stride, dilation, groups = (
            int(options.get(n, 1)) for n in ("size", "stride", "dilation", "groups")
        )
        fixed = {"stride_x": stride, "stride_y": stride} | (
            {"batch_normalize": 0} if is_head else {}
        )
        _require(where, options, (*read, "batch_normalize"), **fixed)
        dilation = dilation if size > 1 else 1
        padding = dilation * (
            size // 2 if int(options.get("pad", 0)) else int(options.get("padding", 0))
        )
        window = Window(*[Axis(size, stride, padding, padding, dilation)] * 2)
        channels, function = (
            int(options["filters"]),
            _activation(where, options.get("activation", "logistic")),
        )
        limits.check(
            "the number of weights", channels * self.net.values[x].channels, groups * limits.WEIGHTS
        )
        if not is_head:
            name = self.net.conv(x, channels, window, groups=groups, formula=function)
        elif function == formula.LINEAR:
            name = self.net.head(x, channels, window, groups)
        else:
            raise unsupported(f"{where}: the activation of a head must be linear")
        self.normed[name] = bool(int(options.get("batch_normalize", 0)))
        return name

    def _named(self, numbers: str) -> list[str]:
        """Earlier layers, counted from the first, or back from this one."""
        return [self.outputs[int(number)] for number in numbers.split(",") if number]

    def _group(self, name: str, options: Options) -> str:
        groups, which = int(options.get("groups", 1)), int(options.get("group_id", 0))
        size = self.net.values[name].channels // groups
        return self.net.slice(name, range(which * size, (which + 1) * size)) if groups > 1 else name

    def _head(self, where: str, kind: str, name: str, options: Options) -> _Head:
        sides = [float(value) for value in options["anchors"].split(",") if value]
        if len(sides) != 2 * int(options.get("num", len(sides) // 2)):
            raise NeurodetError(
                f"it has num={options.get('num')}, but {len(sides)} values in `anchors`"
            )
        anchors, read = (
            list(zip(sides[0::2], sides[1::2], strict=True)),
            ("anchors", "classes", "num"),
        )
        if kind == "region":  # whose anchors are in cells
            _require("[region]", {"softmax": "0", **options}, read, coords=4, softmax=1)
            cell = self.net.values[IMAGE].grid[0] / self.net.values[name].grid[0]
            anchors = [(width * cell, height * cell) for width, height in anchors]
        else:
            _require(where, options, (*read, "mask", "scale_x_y"))
        if "mask" in options:
            anchors = [anchors[int(i)] for i in options["mask"].split(",") if i]
        return _Head(
            name, kind, tuple(anchors), int(options["classes"]), float(options.get("scale_x_y", 1))
        )

    def fill(self, path: Path, cfg: Path) -> None:
        major, minor = np.fromfile(path, "<i4", 2).tolist()
        header = 20 if major * 10 + minor >= 2 else 16  # the count of images seen grew to 64 bits
        convs = [node for node in self.net.nodes if isinstance(node, Conv)]
        shapes = [
            (c.channels, self.net.values[c.source].channels // c.groups, *c.window.kernel)
            for c in convs
        ]
        sizes = [
            size
            for conv, shape in zip(convs, shapes, strict=True)
            for size in (*[conv.channels] * (4 if self.normed[conv.layer] else 1), math.prod(shape))
        ]
        if path.stat().st_size != header + 4 * sum(sizes):
            raise NeurodetError(
                f"it has {path.stat().st_size:,} bytes, but {cfg.name} needs "
                f"{header + 4 * sum(sizes):,}: it is truncated, or belongs to another cfg"
            )
        arrays = iter(torch.from_numpy(np.fromfile(path, "<f4", offset=header)).split(sizes))
        for conv, shape in zip(convs, shapes, strict=True):
            bias, norm = next(arrays), None
            if self.normed[conv.layer]:
                norm, bias = (
                    Norm(next(arrays), bias, next(arrays), next(arrays), EPSILON),
                    torch.zeros_like(bias),
                )
            self.net.fill(conv.layer, Filters(next(arrays).view(shape), bias, norm))


def _pool_window(options: Options, grid: tuple[int, int]) -> Window:
    stride = int(options.get("stride", 1))
    size = int(options.get("size", stride))
    padding = int(options.get("padding", size - 1))
    if (size, stride, padding) == (2, 2, 1) and grid[0] % 2 == grid[1] % 2 == 0:
        return HALVING  # Darknet's padding tells only on an odd grid
    return Window(*[Axis(size, stride, padding // 2, padding - padding // 2)] * 2)


def _activation(where: str, name: str) -> formula.Formula:
    if name not in ACTIVATIONS:
        raise unsupported(f"{where}: the activation {name} is not supported")
    return ACTIVATIONS[name]


def _format(heads: list[_Head]) -> AnchorFormat:
    if len({(head.kind, head.classes) for head in heads}) > 1:
        raise unsupported("its heads differ in their kind or their classes")
    anchors = tuple(head.anchors for head in heads)
    if heads[0].kind == "region":
        return Region(anchors)
    return Darknet(anchors, tuple(head.spread for head in heads))


def _classes(heads: list[_Head], names: Sequence[str] | None) -> tuple[str, ...]:
    count = heads[0].classes
    limits.check("the number of classes", count, limits.CLASSES)
    if names and len(names) != count:
        raise NeurodetError(f"it has {count} classes, but there are {len(names)} names")
    return tuple(names or numbered(count))


def _require(where: str, options: Options, read: Collection[str], **fixed: int) -> None:
    """Refuse an option that differs from its `fixed` value, or is set but is not `read`."""
    for name, value in options.items():
        harmless = name not in fixed and (name in read or name in TRAINING_OPTIONS)
        if not harmless and value.removesuffix(".0") != str(fixed.get(name, 0)):
            raise unsupported(f"{where}: {name}={value} is not supported")
