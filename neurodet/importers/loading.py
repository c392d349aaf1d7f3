"""Opening any file of float or QCFS weights."""

from pathlib import Path

from neurodet.data.classes import read_classes
from neurodet.errors import NeurodetError, present, reading
from neurodet.graph import stored
from neurodet.graph.blueprint import FloatActivation
from neurodet.importers.darknet import import_darknet
from neurodet.importers.unpickle import load_inert
from neurodet.importers.yolov7 import import_yolov7
from neurodet.nn import checkpoint
from neurodet.nn.detector import Detector
from neurodet.progress import note, note_unused

OTHER_FORMATS = (".onnx", ".engine", ".tflite", ".pb", ".xml", ".safetensors", ".cfg", ".yaml")
FAR = 1.5
"""A size that differs from the trained one by more than this factor needs a check."""
READABLE = "a YOLOv7-tiny .pt, Darknet .weights of the YOLO-LITE kind, or our own checkpoint"


def load_detector(
    path: str | Path,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    size: int | None = None,
    activation: FloatActivation | None = None,
) -> Detector:
    """Our checkpoint, an upstream YOLOv7 `.pt` or Darknet `.weights`. No code in it is run.

    `cfg` and `names` default to the files of those endings beside it. `activation` is that of a
    bare state dict.
    """
    path = Path(path)
    if not (present(path) and path.is_file()):
        raise NeurodetError(f"{path}: no such file")
    if path.suffix.lower() == ".net":
        raise NeurodetError(f"{path} is already exported; this needs the checkpoint it came from")
    if path.suffix.lower() in OTHER_FORMATS:
        raise NeurodetError(f"{path} is not a file of weights that can be read: give {READABLE}")
    if path.suffix.lower() == ".weights":
        note_unused(path, activation=activation)
        cfg = Path(cfg or path.with_suffix(".cfg"))
        detector = import_darknet(path, cfg, _names(path, names), size)
    else:
        note_unused(path, cfg=cfg)
        with reading(path, "checkpoint"):
            content = load_inert(path)
            if isinstance(content, dict) and content.get("format") == checkpoint.FORMAT:
                detector = checkpoint.unpack(content)
                note_unused(path, names=names, activation=activation)
            else:
                detector = import_yolov7(content, _names(path, names), activation)
    with reading(path, "detector"):
        stored.describe(detector.blueprint)  # so that what no file could hold is refused now
    for conv in detector.graph.convs:
        layer = detector[conv.layer]
        if not all(tensor.isfinite().all() for tensor in layer.folded()):
            raise NeurodetError(f"{path}: layer {conv.layer} has a weight that is not a number")
        if not (layer.step.isfinite() & (layer.step > 0)).all():
            raise NeurodetError(f"{path}: layer {conv.layer} has a threshold that is not positive")
    if size is not None:
        detector.blueprint = detector.blueprint.at(size)
    elif detector.trained_size is None:
        note(
            f"{path} does not record its input size, so it runs at upstream's default of "
            f"{detector.blueprint.size}; --size changes that"
        )
    return detector


def note_far_size(detector: Detector, path: Path, advice: str) -> None:
    size, trained = detector.blueprint.size, detector.trained_size
    if trained and max(size / trained, trained / size) > FAR:
        note(
            f"{path} was trained at size {trained}, so at {size} it may miss most objects: {advice}"
        )


def _names(weights: Path, names: str | Path | None) -> tuple[str, ...] | None:
    path = Path(names or weights.with_suffix(".names"))
    return read_classes(path) if names or path.exists() else None
