"""Importing checkpoints of upstream YOLOv7, plain or with the QCFS authors' activation."""

import re
import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from neurodet import limits
from neurodet.errors import NeurodetError, unsupported
from neurodet.graph.architectures import yolov7_tiny
from neurodet.graph.blueprint import Blueprint, FloatActivation
from neurodet.graph.builder import Builder
from neurodet.graph.graph import Graph
from neurodet.graph.nodes import IMAGE, Activation, Neuron, Pooling, Spike
from neurodet.heads.anchors import Anchors
from neurodet.heads.formats import Yolov7
from neurodet.importers.unpickle import Stub
from neurodet.nn.detector import Detector
from neurodet.nn.layer import LayerModule
from neurodet.progress import note, note_unused
from neurodet.text import some

SIZE = 640
POOLS: dict[str, Pooling] = {"MaxPool2d": "max", "AvgPool2d": "avg"}
DETECTS = ("Detect", "IDetect")
SUPPORTED = {"Conv", "MP", "SP", "Concat", "Upsample", *POOLS, *DETECTS}
WRAPPERS = re.compile(r"^(?:(?:module|_orig_mod|model)\.)*(?=model\.\d)")
"""What DataParallel, `torch.compile` and Lightning put before a state dict's keys."""
NAMED: dict[FloatActivation, dict[str, Any]] = {
    "leaky": {},
    "relu": {"slope": 0.0},
    "silu": {"function": "silu"},
}
"""How each differs from the default `Activation`."""


def import_yolov7(
    content: Any, names: Sequence[str] | None, activation: FloatActivation | None = None
) -> Detector:
    """A detector from what `load_inert` read: a training checkpoint, a model or a state dict."""
    if isinstance(content, dict):
        keys = ("ema", "model", "state_dict", "model_state_dict")
        content = next((content[key] for key in keys if content.get(key)), content)
    if isinstance(content, Stub):
        note_unused("a whole model", activation=activation)
        return _from_modules(content, names)
    if isinstance(content, dict) and any(str(k).endswith("model.0.conv.weight") for k in content):
        state = {WRAPPERS.sub("", key): value for key, value in content.items()}
        return _from_state(state, names, activation)
    raise unsupported("it holds neither a neurodet checkpoint nor a YOLOv7 model")


def _from_modules(model: Stub, names: Sequence[str] | None) -> Detector:
    model = getattr(model, "module", model)
    if not hasattr(model, "model"):
        raise unsupported(f"it holds a {model.kind}, which is not a YOLOv7 model")
    modules = model.model.children
    if unknown := sorted({module.kind for module in modules} - SUPPORTED):
        raise unsupported(f"it has layers that are not supported: {', '.join(unknown)}")
    if modules[-1].kind not in DETECTS:
        raise unsupported("its last layer must be Detect or IDetect")

    net, neurons = Builder(), []
    for i, module in enumerate(modules):
        offsets = [module.f] if isinstance(module.f, int) else module.f
        sources = [net.layers[j if j >= 0 else i + j] if i else IMAGE for j in offsets]
        try:
            _add(net, module, sources)
            if module.kind == "Conv":
                neurons.append(_neuron(module.act, net.layers[-1], net.nodes[-1].sources))
        except NeurodetError as error:
            raise NeurodetError(f"layer {i}: {error}") from None

    stored = model.names
    stored = [stored[i] for i in sorted(stored)] if isinstance(stored, dict) else stored
    state = _state(model)
    if "forward" in vars(modules[-1]):
        # Fusing folds the implicit layers into the heads, keeps them, and swaps `forward`.
        state = {key: value for key, value in state.items() if not key.endswith(".implicit")}
    detector = _filled(net.graph(SIZE).replacing(neurons), state, names or stored)
    convs = [module for module in modules if module.kind == "Conv"]
    for layer, module in zip(detector.hidden, convs, strict=True):
        if layer.norm:
            layer.norm.eps = float(module.bn.eps)
    return detector


def _from_state(
    state: dict[str, Tensor], names: Sequence[str] | None, activation: FloatActivation | None
) -> Detector:
    """A state dict has no topology, so it is taken for the stock YOLOv7-tiny."""
    if any(".act." in key for key in state):
        raise NeurodetError(
            "a QCFS state dict lacks its levels and its kind of pooling: save the whole model"
        )
    if "model.0.bn.weight" not in state and any(key.endswith(".implicit") for key in state):
        raise NeurodetError(
            "a fused state dict does not say whether its heads were fused too: save the whole model"
        )
    if not any(key.endswith(".anchor_grid") for key in state) or not (
        all(f"model.{n}.conv.weight" in state for n in _stock_convs())
    ):
        raise unsupported("it is a state dict, but not one of the stock YOLOv7-tiny")
    questions = [] if names else ["give a file of its class names with --names"]
    if not activation:
        questions += [
            "say which activation it was trained with, by --activation leaky, relu or silu "
            "(in `train`, --init-activation)"
        ]
    if not (names and activation):
        raise NeurodetError(f"a state dict holds only weights: {', and '.join(questions)}")
    graph = yolov7_tiny(names, width=len(state["model.0.conv.weight"]) / 32).graph
    note("A state dict has no layers, so it gets those of the stock YOLOv7-tiny, with max-pools")
    neurons = (replace(neuron, **NAMED[activation]) for neuron in graph.all(Activation))
    return _filled(graph.replacing(neurons), state, names)


def _stock_convs() -> list[int]:
    return [_number(neuron.layer) for neuron in yolov7_tiny(["any"]).graph.all(Activation)]


def _number(layer: str) -> int:
    """A `Builder` numbers its layers as upstream numbers its modules."""
    return int(layer.lstrip(string.ascii_lowercase))


def _add(net: Builder, module: Stub, sources: list[str]) -> None:
    if module.kind == "Conv":
        net.conv(sources[0], *_geometry(module.conv))
    elif module.kind in DETECTS:
        for source, conv in zip(sources, module.m.children, strict=True):
            if _geometry(conv)[1:] != (1, 1):
                raise unsupported("a head must be a 1x1 convolution")
            net.head(source, len(conv.weight))
    elif module.kind == "Concat":
        _require(module, d=1)
        net.concat(*sources)
    elif module.kind == "Upsample":
        _require(module, mode="nearest", scale_factor=2)
        net.upsample(sources[0])
    else:
        pool = getattr(module, "m", module)
        if pool.kind not in POOLS:
            raise unsupported(f"{pool.kind} is not supported")
        size = _square(pool.kernel_size)
        _require(pool, kernel_size=size, stride=2 if size == 2 else 1, padding=(size - 1) // 2)
        _require(pool, dilation=1, count_include_pad=True, divisor_override=None)
        net.pool(sources[0], POOLS[pool.kind], size)


def _geometry(conv: Stub) -> tuple[int, int, int]:
    channels, _, kernel, _ = conv.weight.shape
    _require(conv, kernel_size=kernel, padding=kernel // 2, stride=_square(conv.stride))
    _require(conv, groups=1, dilation=1, padding_mode="zeros")
    return channels, kernel, _square(conv.stride)


def _neuron(module: Stub, name: str, sources: tuple[str, ...]) -> Neuron:
    if module.kind in ("LeakyReLU", "ReLU"):
        return Activation(name, sources, slope=float(getattr(module, "negative_slope", 0.0)))
    if module.kind == "SiLU":
        return Activation(name, sources, "silu")
    for threshold, levels in (("thresh", "L"), ("up", "t")):
        if hasattr(module, threshold) and hasattr(module, levels):
            if not isinstance(getattr(module, threshold), Tensor):
                raise NeurodetError(f"its {module.kind} has no learned threshold")
            return Spike(name, sources, int(getattr(module, levels)))
    raise NeurodetError(
        f"the activation {module.kind} is not supported: fine-tune it with LeakyReLU, ReLU, SiLU, "
        "or QCFS with a threshold `thresh` and levels `L` (or `up` and `t`)"
    )


def _require(module: Stub, **settings: Any) -> None:
    for name, wanted in settings.items():
        value = getattr(module, name, wanted)
        if any(v != wanted for v in (value if isinstance(value, tuple | list) else [value])):
            raise unsupported(f"{module.kind} with {name}={value} is not supported")


def _square(value: int | Sequence[int]) -> int:
    return value if isinstance(value, int) else value[0]


def _state(module: Stub, prefix: str = "") -> dict[str, Tensor]:
    own = module._parameters | module._buffers
    state = {prefix + name: tensor for name, tensor in own.items() if tensor is not None}
    for name, child in module._modules.items():
        state |= _state(child, f"{prefix}{name}.") if child is not None else {}
    return state


@torch.no_grad()
def _filled(graph: Graph, state: dict[str, Tensor], names: Sequence[str]) -> Detector:
    if sum(tensor.numel() for tensor in state.values()) > limits.WEIGHTS:
        raise NeurodetError(f"it claims more than {limits.WEIGHTS:,} weights")
    detect = f"model.{_number(graph.heads[0].layer)}"
    if unread := [key for key in state if not _is_read(key, graph, detect)]:
        raise unsupported(f"it has weights that no supported layer uses: {some(unread)}")
    strides = [SIZE // graph.values[head.name].grid[0] for head in graph.heads]
    if strides != sorted(strides):
        raise unsupported("its heads must come finest grid first")
    anchors = _anchors(state[f"{detect}.anchor_grid"], len(strides))
    detector = Detector(Blueprint(graph, tuple(map(str, names)), Yolov7(anchors), "letterbox"))
    detector.trained_size = None
    for layer in detector.hidden:
        _fill_conv(layer, _below(state, f"model.{_number(layer.name)}"))
    for i, head in enumerate(graph.heads):
        _fill_head(detector[head.name], _below(state, detect), i)
    return detector


def _is_read(key: str, graph: Graph, detect: str) -> bool:
    """Whether a tensor is one that the import uses, or one that does not affect the result."""
    if key.endswith(("total_ops", "total_params")):  # left by counting operations
        return True
    if key.startswith(f"{detect}."):
        return key.split(".")[2] in ("m", "ia", "im", "anchors", "anchor_grid", "stride")
    part = re.fullmatch(r"model\.(\d+)\.(conv\.\w+|bn\.\w+|act\..+)", key)
    return bool(part and f"conv{part[1]}" in graph.by_name)


def _anchors(grid: Tensor, heads: int) -> Anchors:
    return tuple(tuple((w, h) for w, h in sizes) for sizes in grid.reshape(heads, -1, 2).tolist())


def _below(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {k.removeprefix(start): v.float() for k, v in state.items() if k.startswith(start)}


def _fill_conv(layer: LayerModule, state: dict[str, Tensor]) -> None:
    weight = state["conv.weight"]
    if weight.shape != layer.conv.weight.shape:
        raise NeurodetError(f"the weights of layer {layer.name} do not fit its input")
    bias = state.get("conv.bias", torch.zeros(len(weight)))
    if layer.norm and "bn.weight" in state:
        layer.conv.weight.copy_(weight)
        layer.norm.load_state_dict(_below(state, "bn"))
        layer.norm.running_mean = state["bn.running_mean"] - bias
        layer.norm.eps = 1e-3  # upstream's setting, which a state dict does not record
    else:
        layer.assign(weight, bias)
    if isinstance(layer.fused.neuron, Spike):
        ceiling = state["act.thresh" if "act.thresh" in state else "act.up"].flatten()
        if not ((ceiling > 0) & ceiling.isfinite()).all():
            raise NeurodetError(f"layer {layer.name} has a threshold that is not positive")
        layer.set_ceiling(ceiling)


def _fill_head(layer: LayerModule, state: dict[str, Tensor], i: int) -> None:
    weight, bias = state[f"m.{i}.weight"], state[f"m.{i}.bias"]
    if f"ia.{i}.implicit" in state:
        bias = bias + weight.flatten(1) @ state[f"ia.{i}.implicit"].flatten()
        gain = state[f"im.{i}.implicit"].flatten()
        weight, bias = weight * gain.view(-1, 1, 1, 1), bias * gain
    layer.assign(weight, bias)
