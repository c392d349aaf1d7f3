"""Opening any float or spiking weights."""

from pathlib import Path

from neurodet.arguments import TorchModule
from neurodet.data.classes import read_classes
from neurodet.errors import NeurodetError, present, reading
from neurodet.graph.blueprint import FloatActivation, Pixels
from neurodet.graph.size import Size, SizeLike
from neurodet.importers.darknet import import_darknet
from neurodet.importers.pickled import import_pickled
from neurodet.importers.unpickle import load_inert
from neurodet.nn import checkpoint
from neurodet.nn.detector import Detector
from neurodet.progress import note, note_unused

OTHER_FORMATS = (".engine", ".tflite", ".pb", ".xml", ".safetensors", ".cfg", ".yaml")
FAR = 1.5
"""A size that differs from the trained one by more than this factor needs a check."""
READABLE = "an .onnx file, a YOLO .pt, Darknet .weights, or our own checkpoint"


def load_detector(
    source: str | Path | TorchModule,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    size: SizeLike | None = None,
    activation: FloatActivation | None = None,
    pixels: Pixels | None = None,
) -> Detector:
    """Our checkpoint, an `.onnx` file, a YOLO `.pt`, Darknet `.weights`, or a PyTorch module.

    No code in a file is run. `cfg` and `names` default to the files of those endings beside it.
    `activation` is that of a bare state dict, and `pixels` what an ONNX model takes.
    """
    wanted = None if size is None else Size.of(size)
    if isinstance(source, TorchModule):
        from neurodet.importers.module import import_module

        note_unused("a module", cfg=cfg, activation=activation, pixels=pixels)
        detector = import_module(source, read_classes(Path(names)) if names else None, wanted)
    else:
        detector = _from_file(Path(source), cfg, names, wanted, activation, pixels)
    for node in detector.graph.weighted:
        layer, where = detector[node.layer], f"{name_of(source)}: layer {node.layer}"
        if not all(tensor.isfinite().all() for tensor in layer.folded()):
            raise NeurodetError(f"{where} has a weight that is not a number")
        if not (layer.step.isfinite() & (layer.step > 0)).all():
            raise NeurodetError(f"{where} has a threshold that is not positive")
    if wanted:
        detector.blueprint = detector.blueprint.at(wanted)
    elif detector.trained_size is None:
        note(
            f"{source} does not record its input size, so it runs at upstream's default of "
            f"{detector.blueprint.size}; --size changes that"
        )
    return detector


def name_of(source: str | Path | TorchModule) -> Path:
    """A file's path, or a module's class."""
    return Path(type(source).__name__ if isinstance(source, TorchModule) else source)


def _from_file(
    path: Path,
    cfg: str | Path | None,
    names: str | Path | None,
    size: Size | None,
    activation: FloatActivation | None,
    pixels: Pixels | None,
) -> Detector:
    ending = path.suffix.lower()
    if not (present(path) and path.is_file()):
        raise NeurodetError(f"{path}: no such file")
    if ending == ".net":
        raise NeurodetError(f"{path} is already exported; this needs the checkpoint it came from")
    if ending in OTHER_FORMATS:
        raise NeurodetError(f"{path} is not a file of weights that can be read: give {READABLE}")
    if ending == ".onnx":
        from neurodet.importers.onnx.model import import_onnx, read_onnx

        note_unused(path, cfg=cfg, activation=activation)
        with reading(path, "ONNX model"):
            return import_onnx(read_onnx(path), _names(path, names), size, pixels)
    if ending == ".weights":
        note_unused(path, activation=activation, pixels=pixels)
        return import_darknet(
            path, Path(cfg or path.with_suffix(".cfg")), _names(path, names), size
        )
    note_unused(path, cfg=cfg, pixels=pixels)
    with reading(path, "checkpoint"):
        content = load_inert(path)
        if not (isinstance(content, dict) and content.get("format") == checkpoint.FORMAT):
            return import_pickled(content, _names(path, names), activation)
        note_unused(path, names=names, activation=activation)
        return checkpoint.unpack(content)


def note_far_size(detector: Detector, path: Path, advice: str) -> None:
    size, trained = detector.blueprint.size, detector.trained_size
    if trained and not 1 / FAR <= max(size) / max(trained) <= FAR:
        note(
            f"{path} was trained at size {trained}, so at {size} it may miss most objects: {advice}"
        )


def _names(weights: Path, names: str | Path | None) -> tuple[str, ...] | None:
    path = Path(names or weights.with_suffix(".names"))
    return read_classes(path) if names or path.exists() else None
