"""Walking an ONNX graph, with a symbol in place of each tensor that depends on the image."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch

from neurodet import limits
from neurodet.graph.formula import LINEAR, Formula, constant
from neurodet.graph.nodes import IMAGE
from neurodet.graph.window import Axis, Window
from neurodet.importers.assembly import Assembly, Filters
from neurodet.importers.onnx.layers import Layers
from neurodet.importers.onnx.pointwise import formula_for
from neurodet.importers.onnx.runtime import Runtime, attributes
from neurodet.importers.onnx.symbols import (
    Attended,
    Map,
    Opaque,
    Padded,
    Scores,
    Signal,
    Summed,
    Symbol,
    Term,
    View,
)

MOVES = {
    *("Reshape", "Transpose", "Slice", "Split", "Concat", "Gather", "Squeeze", "Unsqueeze"),
    *("Flatten", "SpaceToDepth", "Expand", "Tile", "GatherND"),
}
"""These only rearrange elements, so running them on the elements' numbers tells what they do."""
FLOATS = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.BFLOAT16,
)


class Trace:
    def __init__(self, model: onnx.ModelProto, image: str, net: Assembly) -> None:
        self.net, self.layers, self.runtime = net, Layers(net), Runtime(model)
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        self.symbols: dict[str, Symbol] = {image: self._signal(IMAGE)}
        for node in model.graph.node:
            inputs = [self.symbols.get(name, self.constants.get(name)) for name in node.input]
            for name, output in zip(node.output, self._outputs(node, inputs), strict=False):
                if isinstance(output, np.ndarray):
                    self.constants[name] = output
                else:
                    self.symbols[name] = output

    def _outputs(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        symbols = [x for x in inputs if isinstance(x, Symbol)]
        if not symbols:
            return self.runtime.run(node, inputs)
        causes = [x.cause for x in symbols if isinstance(x, Opaque)]
        found = None if causes or node.domain not in ("", "ai.onnx") else self._known(node, inputs)
        if found is None:
            cause = f"{node.op_type} ({node.name or node.output[0]})"
            return [Opaque(causes[0] if causes else cause, symbols)] * len(node.output)
        return found if isinstance(found, list) else [found]

    def _known(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        """A node's outputs, or None if it is nothing that a layer does."""
        op, x, options = node.op_type, inputs[0], attributes(node)
        if op in ("Identity", "Dropout") or (op == "Cast" and options["to"] in FLOATS):
            return x
        if op == "CastLike":
            return x if isinstance(x, Symbol) else x.astype(np.float32)
        if op == "Shape":
            return np.array(x.shape, np.int64)[options.get("start", 0) : options.get("end")]
        if op == "MatMul" or any(isinstance(each, Scores) for each in inputs):
            return self._attention(op, inputs, options)
        if op in ("Conv", "MaxPool", "AveragePool"):
            return self._windowed(node, inputs, options)
        if any(isinstance(each, Padded) for each in inputs):
            return None
        if op in MOVES:
            return self._moved(node, inputs)
        if op in ("Resize", "Upsample"):
            return self._resized(x, inputs[1:], options)
        if op == "Pad":
            return _padded(x, inputs[1:], options)
        if op == "BatchNormalization":
            return _normalized(x, inputs[1:], options)
        return _scaled_view(op, inputs) or _pointwise(op, inputs, options)

    def _signal(self, name: str) -> Term:
        return Term(Signal(name, (1, *self.net.values[name].shape)))

    def _moved(self, node: onnx.NodeProto, inputs: list[Any]) -> list[View] | None:
        moved = inputs if node.op_type == "Concat" else inputs[:1]
        if not all(isinstance(x, Map) for x in moved) or any(
            isinstance(x, Map) for x in inputs[len(moved) :]
        ):
            return None
        views = [self.layers.view(x) for x in moved]
        if len({view.gain for view in views}) > 1:
            return None
        outputs = self.runtime.run(node, [view.index for view in views] + inputs[len(moved) :])
        return [View(index, views[0].gain) for index in outputs]

    def _windowed(
        self, node: onnx.NodeProto, inputs: list[Any], options: dict[str, Any]
    ) -> Term | None:
        op, x, parameters = node.op_type, inputs[0], [p for p in inputs[1:] if p is not None]
        if not _is_map(x.inner if isinstance(x, Padded) else x) or any(
            isinstance(p, Symbol) for p in parameters
        ):
            return None
        window = _window(
            options, options.get("kernel_shape") or parameters[0].shape[2:], x.shape[2:]
        )
        if (
            op == "AveragePool"
            and any(window.padding)
            and (options.get("ceil_mode") or not options.get("count_include_pad"))
        ):
            return None
        if isinstance(x, Padded):
            if x.value != (-math.inf if op == "MaxPool" else 0):
                return None
            axes = zip(window.axes, x.before, x.after, strict=True)
            window = Window(
                *(replace(a, before=a.before + b, after=a.after + c) for a, b, c in axes)
            )
            x = x.inner
        if op != "Conv":
            return self._signal(
                self.net.pool(self.layers.signal(x), "max" if op == "MaxPool" else "avg", window)
            )
        weight, *bias = (torch.tensor(p.astype(np.float32)) for p in parameters)
        filters = Filters(weight, bias[0] if bias else torch.zeros(len(weight)))
        return Term(self.layers.convolved(x, filters, window, node.output[0]))

    def _resized(self, x: Any, given: list[Any], options: dict[str, Any]) -> Term | None:
        """Repeating each pixel, by a power of two."""
        amounts = [each for each in given if isinstance(each, np.ndarray) and each.size]
        wanted = np.array(amounts[-1] if amounts else options.get("scales", []))
        sampling = options.get("coordinate_transformation_mode"), options.get("nearest_mode")
        repeats = sampling in ((None, None), ("asymmetric", "floor")) or (
            sampling[0] in (None, "half_pixel", "pytorch_half_pixel")
            and sampling[1] not in ("floor", "ceil")
        )
        if not (
            _is_map(x)
            and repeats
            and options.get("mode", "nearest") == "nearest"
            and len(wanted) == 4
        ):
            return None
        factors = (wanted / x.shape if wanted.dtype.kind == "i" else wanted).tolist()
        if (
            factors[:2] != [1, 1]
            or factors[2] != factors[3]
            or factors[2] not in (1, 2, 4, 8, 16, 32)
        ):
            return None
        name = self.layers.signal(x)
        for _ in range(int(math.log2(factors[2]))):
            name = self.net.upsample(name)
        return self._signal(name)

    def _attention(self, op: str, inputs: list[Any], options: dict[str, Any]) -> Symbol | None:
        x, last = inputs[0], len(inputs[0].shape) - 1
        match op, *inputs:
            case "MatMul", View() as queries, View() as keys if (
                queries.shape == keys.index.mT.shape
            ):
                shape = *queries.shape[:-1], keys.shape[-1]
                return Scores(queries, View(keys.index.mT), shape, queries.gain * keys.gain)
            case "MatMul", Scores(normalized=True, transposed=False), View() as values:
                return self._attended(x, values)
            case "MatMul", View() as values, Scores(normalized=True, transposed=True) as scores:
                means = self._attended(scores, View(values.index.mT, values.gain))
                return means and View(means.index.mT, means.gain)
            case "Softmax", Scores(normalized=False, transposed=False) if options.get(
                "axis", -1
            ) in (-1, last):
                return replace(x, normalized=True)
            case "Transpose", Scores() if options.get("perm") == [*range(last - 1), last, last - 1]:
                return replace(x, transposed=not x.transposed)
            case "Mul" | "Div", Scores(normalized=False), np.ndarray(size=1) as factor:
                return replace(x, scale=x.scale * factor.item() ** (1 if op == "Mul" else -1))
        return None

    def _attended(self, scores: Scores, values: View) -> View | None:
        """The means of values [..., places, channels], in that shape."""
        places, grid = values.shape[-2], self.layers.terms_in(values.index.flat[:1])[0].shape[2:]
        if places != math.prod(grid) or values.shape[:-1] != scores.shape[:-1]:
            return None
        maps = [
            View(v.index.mT.reshape(1, -1, *grid)) for v in (scores.queries, scores.keys, values)
        ]
        sources, heads = tuple(map(self.layers.signal, maps)), math.prod(values.shape[:-2])
        means = self.layers.view(Term(Attended(sources, heads, scores.scale, maps[2].shape)))
        return View(means.index.reshape(values.index.mT.shape).mT, values.gain)


def _is_map(x: Any) -> bool:
    return isinstance(x, Map) and len(x.shape) == 4 and x.shape[0] == 1


def _window(options: dict[str, Any], kernel: tuple[int, ...], grid: tuple[int, ...]) -> Window:
    axes = []
    for i, (size, side) in enumerate(zip(kernel, grid, strict=True)):
        pads = options.get("pads", [0] * 4)
        stride, dilation = (options.get(name, (1, 1))[i] for name in ("strides", "dilations"))
        axis = Axis(size, stride, pads[i], pads[i + 2], dilation)
        if (mode := options.get("auto_pad", "")).startswith("SAME"):
            total = max(0, (side - 1) // stride * stride + axis.span - side)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            axis = replace(axis, before=before, after=total - before)
        uncovered = (axis.before + side + axis.after - axis.span) % stride
        if (
            options.get("ceil_mode")
            and uncovered
            and axis.outputs(side) * stride < axis.before + side
        ):
            axis = replace(axis, after=axis.after + stride - uncovered)
        axes.append(axis)
    return Window(*axes)


def _padded(x: Any, given: list[Any], options: dict[str, Any]) -> Padded | None:
    pads, value, axes = [*given, None, None, None][:3]
    pads = np.array(options.get("pads", pads)).reshape(2, -1)
    if (
        not _is_map(x)
        or options.get("mode", "constant") != "constant"
        or axes is not None
        or pads[:, :2].any()
        or pads.min() < 0
    ):
        return None
    before, after = (tuple(side) for side in pads[:, 2:].tolist())
    return Padded(x, before, after, options.get("value", 0) if value is None else value.item())


def _normalized(x: Any, parameters: list[Any], options: dict[str, Any]) -> Symbol | None:
    scale, shift, mean, variance = (p.astype(np.float64).reshape(-1, 1, 1) for p in parameters)
    gain = scale / np.sqrt(variance + options.get("epsilon", 1e-5))
    scaled = _pointwise("Mul", [x, gain], {})
    return scaled and _pointwise("Add", [scaled, shift - mean * gain], {})


def _scaled_view(op: str, inputs: list[Any]) -> View | None:
    """Queries and keys are often scaled after they are rearranged."""
    match op, *inputs:
        case ("Mul", View() as x, np.ndarray(size=1) as factor) | (
            "Mul",
            np.ndarray(size=1) as factor,
            View() as x,
        ):
            return View(x.index, x.gain * factor.item())
        case "Div", View() as x, np.ndarray(size=1) as factor:
            return View(x.index, x.gain / factor.item())
    return None


def _pointwise(op: str, inputs: list[Any], options: dict[str, Any]) -> Term | None:
    """A function of one map, or the sum of several."""
    maps = [_as_term(x) for x in inputs if isinstance(x, Symbol)]
    if not all(_is_map(x) and x.shape == maps[0].shape for x in maps):
        return None
    if any(x.root is not maps[0].root for x in maps):
        if op not in ("Add", "Sum", "Sub") or len(maps) < len(inputs):
            return None
        if op == "Sub":
            maps[1] = replace(maps[1], formula=Formula("Neg", (maps[1].formula,)))
        return Term(Summed(list(maps), maps[0].shape))
    args: list[Formula | None] = []
    for x in inputs:
        if isinstance(x, np.ndarray) and (1,) * (4 - x.ndim) + x.shape not in (
            (1, 1, 1, 1),
            (1, maps[0].shape[1], 1, 1),
        ):
            return None
        if isinstance(x, np.ndarray):
            args.append(constant(*x.astype(float).ravel().tolist()))
        else:
            args.append(x and _as_term(x).formula)
    formula = formula_for(op, args, options)
    if formula is None or len(list(formula.walk())) > limits.FORMULA_TERMS:
        return None
    return Term(maps[0].root, formula)


def _as_term(x: Any) -> Term:
    return Term(x, LINEAR) if isinstance(x, View) else x
