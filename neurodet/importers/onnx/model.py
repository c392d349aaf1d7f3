"""From an ONNX model to a `Detector`: its input, its heads, and what its metadata says."""

import ast
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
import yaml

from neurodet import limits
from neurodet.data.classes import numbered
from neurodet.errors import NeurodetError, unsupported
from neurodet.graph.blueprint import Pixels
from neurodet.graph.nodes import IMAGE
from neurodet.graph.size import Size
from neurodet.heads.formats import Yolox
from neurodet.heads.maps import Maps
from neurodet.importers.assembly import Assembly
from neurodet.importers.onnx.recognition import Recognised, Trial
from neurodet.importers.onnx.symbols import Opaque, Term, View
from neurodet.importers.onnx.tracing import Trace
from neurodet.nn.detector import Detector
from neurodet.progress import note


def read_onnx(path: Path) -> onnx.ModelProto:
    limits.check("its size in bytes", path.stat().st_size, limits.FILE_BYTES)
    return onnx.load(path, format="protobuf")


def import_onnx(
    model: onnx.ModelProto,
    names: Sequence[str] | None,
    size: Size | None,
    pixels: Pixels | None,
    numbers_will_do: bool = False,
) -> Detector:
    """`size` is needed only if the file has none, and `names` only if it has none of its own."""
    facts = {entry.key: entry.value for entry in model.metadata_props}
    image, shape = _input(model)
    trained = _trained_size(shape, facts)
    if (traced := trained if all(shape[2:]) else size or trained) is None:
        raise NeurodetError("it does not record its input size: add --size")
    net = Assembly(traced, shape[1] or 3)
    trace, outputs = Trace(model, image.name, net), [output.name for output in model.graph.output]
    if not outputs or not all(name in trace.symbols for name in outputs):
        raise NeurodetError("it has an output that does not depend on the image")
    halves = any(t.data_type == onnx.TensorProto.FLOAT16 for t in model.graph.initializer)
    if found := Trial(trace, outputs, "float16" if halves else "float32").recognise():
        maps = [[trace.layers.head(conv) for conv in stack] for stack in found.stacks]
        if numbers_will_do and not (names or "names" in facts):
            names = numbered(found.classes)
        detector = net.detector(maps, _classes(found, names, facts), found.form, "letterbox")
    else:
        detector = net.detector(
            [_plain_heads(trace, name) for name in outputs], (), Maps(), "letterbox"
        )
    _adopt(detector, pixels or _usual_pixels(image, found, trace, facts))
    detector.trained_size = trained or traced
    return detector


def _input(model: onnx.ModelProto) -> tuple[onnx.ValueInfoProto, list[int]]:
    """The image, and its shape with 0 for a side that can vary."""
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in stored]
    if len(inputs) != 1:
        raise unsupported(f"it has {len(inputs)} inputs, and a detector takes only the image")
    shape = [max(0, side.dim_value) for side in inputs[0].type.tensor_type.shape.dim]
    if len(shape) != 4 or shape[0] > 1 or shape[1] > limits.INPUT_CHANNELS:
        raise NeurodetError(
            f"its input is {shape}, and must be [1, channels, height, width] with at most "
            f"{limits.INPUT_CHANNELS} channels: export it again in that form"
        )
    return inputs[0], shape


def _trained_size(shape: list[int], facts: dict[str, str]) -> Size | None:
    sides = shape[2:] if all(shape[2:]) else yaml.safe_load(facts.get("imgsz", ""))
    return Size.of(sides[::-1] if isinstance(sides, list) else sides) if sides else None


def _classes(
    found: Recognised, names: Sequence[str] | None, facts: dict[str, str]
) -> tuple[str, ...]:
    if not names and "names" in facts:
        stored = ast.literal_eval(facts["names"])
        names = [stored[i] for i in sorted(stored)] if isinstance(stored, dict) else stored
    if not names:
        raise NeurodetError(
            f"it does not name its {found.classes} classes: give a file of them, "
            "one a line, with --names"
        )
    if len(names) != found.classes:
        raise NeurodetError(f"it has {found.classes} classes, but there are {len(names)} names")
    return tuple(map(str, names))


def _plain_heads(trace: Trace, output: str) -> list[str]:
    x = trace.symbols[output]
    if isinstance(x, Opaque):
        raise unsupported(f"it has an operation that is not supported: {x.cause}")
    if not isinstance(x, Term | View) or len(x.shape) != 4:
        raise unsupported(f"its output {output} is neither a map nor the boxes of a known head")
    return trace.layers.heads(x)


def _usual_pixels(
    image: onnx.ValueInfoProto, found: Recognised | None, trace: Trace, facts: dict[str, str]
) -> Pixels:
    """No ONNX file says what its pixels are, but its type, its first step or its family tells."""
    if found and isinstance(found.form, Yolox):
        note("Taking its pixels to be BGR from 0 to 255, as YOLOX's are; --pixels changes that")
        return "bgr255"
    if image.type.tensor_type.elem_type == onnx.TensorProto.UINT8 or trace.layers.divides_pixels:
        return "rgb255"
    if "names" not in facts:  # which YOLOv5 and Ultralytics store
        note("Taking its pixels to be RGB from 0 to 1; --pixels changes that")
    return "rgb"


@torch.no_grad()
def _adopt(detector: Detector, pixels: Pixels) -> None:
    """Change the first layers so that they take RGB from 0 to 1, as every `Detector` does."""
    for conv in detector.graph.readers[IMAGE]:
        weight = detector[conv.layer].conv.weight
        weight *= 255 if pixels.endswith("255") else 1
        weight.copy_(weight.flip(1) if pixels.startswith("bgr") else weight)
