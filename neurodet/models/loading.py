"""Opening any file of float or QCFS weights."""

from dataclasses import replace
from pathlib import Path

from neurodet.errors import NeurodetError, reading
from neurodet.models import checkpoint
from neurodet.models.darknet import import_darknet
from neurodet.models.detector import Detector
from neurodet.models.unpickle import load_inert
from neurodet.models.upstream import import_upstream


def load_detector(
    path: str | Path,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    size: int | None = None,
) -> Detector:
    """Our checkpoint, an upstream YOLOv7 `.pt` or Darknet `.weights`. No code in it is run.

    `cfg` and `names` default to the files of those endings beside it.
    """
    path = Path(path)
    if not path.is_file():
        raise NeurodetError(f"{path}: no such file")
    if path.suffix.lower() == ".net":
        raise NeurodetError(f"{path} is already exported; this needs the checkpoint it came from")
    if path.suffix.lower() == ".weights":
        detector = import_darknet(path, Path(cfg or path.with_suffix(".cfg")), _names(path, names))
    else:
        with reading(path, "checkpoint"):
            content = load_inert(path)
            if isinstance(content, dict) and content.get("format") == checkpoint.FORMAT:
                detector = checkpoint.unpack(content)
            else:
                detector = import_upstream(content, _names(path, names))
    for conv in detector.graph.convs:
        layer = detector[conv.name]
        if not all(tensor.isfinite().all() for tensor in layer.folded()):
            raise NeurodetError(f"{path}: layer {conv.name} has a weight that is not a number")
        if not (layer.step.isfinite() & (layer.step > 0)).all():
            raise NeurodetError(f"{path}: layer {conv.name} has a threshold that is not positive")
    if size is not None:
        detector.blueprint = replace(detector.blueprint, size=size)
    return detector


def _names(weights: Path, names: str | Path | None) -> list[str] | None:
    path = Path(names or weights.with_suffix(".names"))
    if not (names or path.exists()):
        return None
    with reading(path, "list of class names"):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
