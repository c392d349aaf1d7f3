"""What the pickled modules of YOLOv5, v7, v8, 11 and 26 compute, known by their classes' names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from neurodet.errors import NeurodetError, unsupported
from neurodet.graph import formula
from neurodet.graph.formula import LINEAR, Formula
from neurodet.graph.nodes import IMAGE, Pooling
from neurodet.graph.size import Size
from neurodet.graph.window import Axis, Window
from neurodet.heads.distances import SIDES, Distances
from neurodet.heads.format import HeadFormat
from neurodet.heads.formats import Yolov5, Yolov7
from neurodet.importers.assembly import Assembly, Filters, Qcfs, unshuffled
from neurodet.importers.tensors import Tensors, anchors_of, state_of
from neurodet.importers.unpickle import Stub

POOLS: dict[str, Pooling] = {"MaxPool2d": "max", "AvgPool2d": "avg"}
DETECTS = ("Detect", "IDetect")
ACTIVATIONS = {
    "Identity": LINEAR,
    "ReLU": formula.RELU,
    "ReLU6": formula.RELU6,
    "SiLU": formula.SILU,
    "Mish": formula.MISH,
    "Hardswish": formula.HARD_SWISH,
    "Sigmoid": formula.SIGMOID,
}


@dataclass(frozen=True)
class Module:
    """A pickled module, with the start of its tensors' keys."""

    stub: Stub
    prefix: str

    def __getitem__(self, name: str) -> Module:
        return Module(self.stub._modules[name], f"{self.prefix}{name}.")

    def __iter__(self) -> Iterator[Module]:
        return map(self.__getitem__, self.stub._modules)


class Blocks:
    """Walks a model. Each method adds the layers of one kind of module, and returns its output."""

    def __init__(self, model: Stub, size: Size) -> None:
        *modules, detect = Module(model, "")["model"]
        unknown = {m.stub.kind for m in (*modules, detect)} - {*BLOCKS, "Concat", *DETECTS}
        if unknown:
            raise unsupported(f"it has layers that are not supported: {', '.join(sorted(unknown))}")
        if detect.stub.kind not in DETECTS:
            raise unsupported("its last layer must be Detect or IDetect")
        self.tensors = Tensors(state_of(model))
        first = next(tensor for tensor in self.tensors.state.values() if tensor.ndim == 4)
        self.net = Assembly(size, first.shape[1] // (4 if modules[0].stub.kind == "Focus" else 1))
        self.outputs: list[str] = []
        for i, module in enumerate(modules):
            try:
                self.outputs.append(self._top(module, self._sources(module)))
            except NeurodetError as error:
                raise NeurodetError(f"layer {i}: {error}") from None
        build = self._anchor_heads if "m" in detect.stub._modules else self._distance_heads
        self.maps, self.form = build(detect, self._sources(detect))
        grids = [self.net.grid_size(heads[0]) for heads in self.maps]
        if grids != sorted(grids, reverse=True):
            raise unsupported("its heads must come finest grid first")
        self.tensors.refuse_the_rest()

    def _sources(self, module: Module) -> list[str]:
        numbers = [module.stub.f] if isinstance(module.stub.f, int) else module.stub.f
        return [self.outputs[number] if self.outputs else IMAGE for number in numbers]

    def _top(self, module: Module, sources: list[str]) -> str:
        if module.stub.kind != "Concat":
            return self.block(module, *sources)
        _require(module.stub, d=1)
        return self.net.concat(*sources)

    def block(self, module: Module, x: str) -> str:
        if module.stub.kind not in BLOCKS:
            raise unsupported(f"{module.stub.kind} is not supported")
        return BLOCKS[module.stub.kind](self, module, x)

    def sequence(self, module: Module, x: str) -> str:
        for child in module:
            x = self.block(child, x)
        return x

    def conv(self, module: Module, x: str) -> str:
        return self.net.convolve(x, *self._convolution(module), self._neuron(module["act"]))

    def focus(self, module: Module, x: str) -> str:
        channels = range(self.net.values[x].channels)
        places = [(c, row, column) for column in (0, 1) for row in (0, 1) for c in channels]
        merged = unshuffled(*self._convolution(module["conv"]), 2, places, len(channels))
        return self.net.convolve(x, *merged, self._neuron(module["conv"]["act"]))

    def pool(self, module: Module, x: str) -> str:
        pool = module.stub
        _require(pool, ceil_mode=False, count_include_pad=True, divisor_override=None)
        return self.net.pool(x, POOLS[pool.kind], _window(pool))

    def wrapped(self, module: Module, x: str) -> str:
        return self.block(module["m"], x)

    def upsample(self, module: Module, x: str) -> str:
        _require(module.stub, mode="nearest", scale_factor=2)
        return self.net.upsample(x)

    def bottleneck(self, module: Module, x: str) -> str:
        return self._shortcut(module, x, self.block(module["cv2"], self.block(module["cv1"], x)))

    def c3(self, module: Module, x: str) -> str:
        deep = self.block(module["m"], self.block(module["cv1"], x))
        return self.block(module["cv3"], self.net.concat(deep, self.block(module["cv2"], x)))

    def c2f(self, module: Module, x: str) -> str:
        taps = [self.block(module["cv1"], x)]
        x = self.net.slice(taps[0], range(module.stub.c, 2 * module.stub.c))
        for child in module["m"]:
            taps.append(x := self.block(child, x))
        return self.block(module["cv2"], self.net.concat(*taps))

    def spp(self, module: Module, x: str) -> str:
        inner = self.block(module["cv1"], x)
        pools = [self.block(pool, inner) for pool in module["m"]]
        return self.block(module["cv2"], self.net.concat(inner, *pools))

    def sppf(self, module: Module, x: str) -> str:
        taps = [self.block(module["cv1"], x)]
        for _ in range(min(getattr(module.stub, "n", 3), 16)):
            taps.append(self.block(module["m"], taps[-1]))
        return self._shortcut(module, x, self.block(module["cv2"], self.net.concat(*taps)))

    def c2psa(self, module: Module, x: str) -> str:
        both, half = self.block(module["cv1"], x), module.stub.c
        kept, attended = (self.net.slice(both, range(i, i + half)) for i in (0, half))
        return self.block(module["cv2"], self.net.concat(kept, self.block(module["m"], attended)))

    def psa_block(self, module: Module, x: str) -> str:
        x = self._shortcut(module, x, self.block(module["attn"], x))
        return self._shortcut(module, x, self.block(module["ffn"], x))

    def attention(self, module: Module, x: str) -> str:
        net, stub, together = self.net, module.stub, self.block(module["qkv"], x)
        by_head = torch.arange(net.values[together].channels).view(stub.num_heads, -1)
        parts = by_head.split([stub.key_dim, stub.key_dim, stub.head_dim], 1)
        queries, keys, values = (net.slice(together, part.flatten().tolist()) for part in parts)
        means = net.attention(queries, keys, values, heads=stub.num_heads, formula=LINEAR)
        scale = torch.full((parts[0].numel(), 1, 1, 1), stub.scale)
        net.fill(means, Filters(scale, torch.zeros(parts[2].numel())))
        placed = net.add(means, self.block(module["pe"], values), formula=LINEAR)
        return self.block(module["proj"], placed)

    def _shortcut(self, module: Module, x: str, y: str) -> str:
        return self.net.add(x, y, formula=LINEAR) if getattr(module.stub, "add", False) else y

    def _convolution(self, module: Module) -> tuple[Filters, Window]:
        eps = float(module["bn"].stub.eps) if module.stub._modules.get("bn") else 0.0
        return self.tensors.normed(module.prefix, eps), _window(module["conv"].stub)

    def _neuron(self, module: Module) -> Formula | Qcfs:
        stub = module.stub
        if stub.kind in ACTIVATIONS:
            return ACTIVATIONS[stub.kind]
        if stub.kind == "LeakyReLU":
            return formula.leaky(float(stub.negative_slope))
        for threshold, levels in (("thresh", "L"), ("up", "t")):
            if hasattr(stub, threshold) and hasattr(stub, levels):
                if not isinstance(getattr(stub, threshold), Tensor):
                    raise NeurodetError(f"its {stub.kind} has no learned threshold")
                return Qcfs(
                    int(getattr(stub, levels)), self.tensors.take(module.prefix + threshold)
                )
        raise NeurodetError(
            f"the activation {stub.kind} is not known, and a pickle does not hold its code: export "
            "the model to ONNX, or give it to `neurodet.convert` in Python. QCFS is known by a "
            "threshold `thresh` with levels `L`, or `up` with `t`"
        )

    def _anchor_heads(
        self, detect: Module, sources: list[str]
    ) -> tuple[list[list[str]], HeadFormat]:
        net, tensors, fused = self.net, self.tensors, "forward" in vars(detect.stub)
        heads = [
            net.convolve(
                source, tensors.anchor_head(detect.prefix, i, fused), _window(conv.stub), None
            )
            for i, (source, conv) in enumerate(zip(sources, detect["m"], strict=True))
        ]
        if f"{detect.prefix}anchor_grid" in tensors.state:
            anchors = tensors.take(f"{detect.prefix}anchor_grid")
            return [[head] for head in heads], Yolov7(anchors_of(anchors, len(heads)))
        strides = torch.tensor([net.values[IMAGE].grid[0] / net.values[h].grid[0] for h in heads])
        anchors = tensors.take(f"{detect.prefix}anchors") * strides.view(-1, 1, 1)
        return [[head] for head in heads], Yolov5(anchors_of(anchors, len(heads)))

    def _distance_heads(
        self, detect: Module, sources: list[str]
    ) -> tuple[list[list[str]], HeadFormat]:
        """Of YOLO26's two heads, the one that needs suppression, unless fusing removed it."""
        prefix = "" if detect.stub._modules.get("cv2") else "one2one_"
        branches = zip(sources, detect[f"{prefix}cv2"], detect[f"{prefix}cv3"], strict=True)
        maps = [
            [self._branch(boxes, x), self._branch(classes, x)] for x, boxes, classes in branches
        ]
        return maps, Distances(len(maps), self.net.values[maps[0][0]].channels // SIDES)

    def _branch(self, module: Module, x: str) -> str:
        *blocks, last = module
        for block in blocks:
            x = self.block(block, x)
        return self.net.convolve(x, self.tensors.plain(last.prefix), _window(last.stub), None)


BLOCKS: dict[str, Callable[[Blocks, Module, str], str]] = {
    **dict.fromkeys(("Conv", "DWConv"), Blocks.conv),
    **dict.fromkeys(POOLS, Blocks.pool),
    **dict.fromkeys(("MP", "SP"), Blocks.wrapped),
    **dict.fromkeys(("C3", "C3k"), Blocks.c3),
    **dict.fromkeys(("C2f", "C3k2"), Blocks.c2f),
    **dict.fromkeys(("Sequential", "Identity"), Blocks.sequence),
    "Focus": Blocks.focus,
    "Upsample": Blocks.upsample,
    "Bottleneck": Blocks.bottleneck,
    "SPP": Blocks.spp,
    "SPPF": Blocks.sppf,
    "C2PSA": Blocks.c2psa,
    "PSABlock": Blocks.psa_block,
    "Attention": Blocks.attention,
}


def _window(module: Stub) -> Window:
    _require(module, padding_mode="zeros")
    if isinstance(module.padding, str):
        raise unsupported(f"{module.kind} with padding={module.padding} is not supported")
    names = ("kernel_size", "stride", "padding", "padding", "dilation")
    pairs = [_pair(getattr(module, name, 1)) for name in names]
    return Window(*(Axis(*values) for values in zip(*pairs, strict=True)))


def _pair(value: int | Sequence[int]) -> Sequence[int]:
    return (value, value) if isinstance(value, int) else value


def _require(module: Stub, **settings: Any) -> None:
    for name, wanted in settings.items():
        value = getattr(module, name, wanted)
        if any(v != wanted for v in (value if isinstance(value, tuple | list) else [value])):
            raise unsupported(f"{module.kind} with {name}={value} is not supported")
