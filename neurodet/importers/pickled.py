"""Importing what YOLOv7 and Ultralytics save: a training checkpoint, a model or a state dict."""

import re
from collections.abc import Sequence
from typing import Any

from neurodet.errors import NeurodetError, unsupported
from neurodet.graph.architectures import yolov7_tiny
from neurodet.graph.blueprint import FloatActivation
from neurodet.graph.formula import LEAKY, RELU, SILU
from neurodet.graph.nodes import Activation
from neurodet.graph.size import Size
from neurodet.heads.formats import Yolov7
from neurodet.importers.assembly import Assembly
from neurodet.importers.blocks import Blocks
from neurodet.importers.tensors import State, Tensors, anchors_of
from neurodet.importers.unpickle import Stub
from neurodet.nn.detector import Detector
from neurodet.progress import note, note_unused

SIZE = Size(640, 640)
"""What both train at by default."""
WRAPPERS = re.compile(r"^(?:(?:module|_orig_mod|model)\.)*(?=model\.\d)")
"""What DataParallel, `torch.compile` and Lightning put before a state dict's keys."""
NAMED = {"leaky": LEAKY, "relu": RELU, "silu": SILU}


def import_pickled(
    content: Any, names: Sequence[str] | None, activation: FloatActivation | None = None
) -> Detector:
    """A detector from what `load_inert` read."""
    trained = None
    if isinstance(content, dict):
        trained = _trained_size(content)
        keys = ("ema", "model", "state_dict", "model_state_dict")
        content = next((content[key] for key in keys if content.get(key)), content)
    if isinstance(content, Stub):
        note_unused("a whole model", activation=activation)
        detector = _from_modules(getattr(content, "module", content), names, trained or SIZE)
    elif isinstance(content, dict) and any(str(k).endswith("model.0.conv.weight") for k in content):
        state = {WRAPPERS.sub("", key): value for key, value in content.items()}
        detector = _from_state(state, names, activation)
    else:
        raise unsupported("it holds neither a neurodet checkpoint nor a YOLO model")
    detector.trained_size = trained
    return detector


def _trained_size(checkpoint: dict[str, Any]) -> Size | None:
    """Ultralytics stores its options, and rounds the side up to what its grids can tile."""
    options = checkpoint.get("train_args") or checkpoint.get("opt")
    side = options.get("imgsz") if isinstance(options, dict) else None
    side = max(side) if isinstance(side, list | tuple) else side
    return Size.of(side + -side % 32) if isinstance(side, int) else None


def _from_modules(model: Stub, names: Sequence[str] | None, size: Size) -> Detector:
    if not hasattr(model, "model"):
        raise unsupported(f"it holds a {model.kind}, which is not a YOLO model")
    blocks = Blocks(model, size)
    stored = model.names
    stored = [stored[i] for i in sorted(stored)] if isinstance(stored, dict) else stored
    return blocks.net.detector(
        blocks.maps, tuple(map(str, names or stored)), blocks.form, "letterbox"
    )


def _from_state(
    state: State, names: Sequence[str] | None, activation: FloatActivation | None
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
    graph = yolov7_tiny(["any"]).graph
    # A `Builder` numbers its layers as upstream numbers its modules.
    convs = {a.layer: f"model.{a.layer.removeprefix('conv')}." for a in graph.all(Activation)}
    detect = f"model.{graph.heads[0].layer.removeprefix('head')}."
    if not all(
        key in state
        for key in (f"{detect}anchor_grid", *(f"{c}conv.weight" for c in convs.values()))
    ):
        raise unsupported(
            "it is a state dict, but not one of the stock YOLOv7-tiny: save the whole model"
        )
    questions = [] if names else ["give a file of its class names with --names"]
    if not activation:
        questions += [
            "say which activation it was trained with, by --activation leaky, relu or silu "
            "(in `train`, --init-activation)"
        ]
    if not (names and activation):
        raise NeurodetError(f"a state dict holds only weights: {', and '.join(questions)}")
    note("A state dict has no layers, so it gets those of the stock YOLOv7-tiny, with max-pools")

    graph = yolov7_tiny(names, width=len(state["model.0.conv.weight"]) / 32).graph
    graph = graph.replacing(
        Activation(a.name, a.sources, NAMED[activation]) for a in graph.all(Activation)
    )
    net, tensors = Assembly(SIZE, 3), Tensors(state)
    net.nodes = list(graph.nodes)
    for layer, prefix in convs.items():
        net.fill(layer, tensors.normed(prefix, eps=1e-3))  # upstream's, which is not recorded
    for i, head in enumerate(graph.heads):
        net.fill(head.layer, tensors.anchor_head(detect, i))
    form = Yolov7(anchors_of(tensors.take(f"{detect}anchor_grid"), len(graph.heads)))
    tensors.refuse_the_rest()
    return net.detector([[head.name] for head in graph.heads], tuple(names), form, "letterbox")
