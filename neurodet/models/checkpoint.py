"""Our checkpoint: tensors and plain values only, so it loads with `weights_only=True`."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from neurodet import limits
from neurodet.errors import NeurodetError, reading
from neurodet.files import atomic
from neurodet.graph.blueprint import Blueprint
from neurodet.models.detector import Detector
from neurodet.models.unpickle import check_archive

FORMAT = "neurodet"
VERSION = 1


def pack(detector: Detector, half: bool = False) -> dict[str, Any]:
    def stored(name: str, tensor: torch.Tensor) -> torch.Tensor:
        # Per-channel values are few, and some would overflow or vanish in half precision.
        narrow = half and name.endswith("conv.weight")
        return (tensor.half() if narrow else tensor).detach().cpu().contiguous().clone()

    if any(layer.silu for layer in detector.hidden):
        raise NeurodetError("a checkpoint cannot hold SiLU: convert the detector first")
    return {
        "format": FORMAT,
        "version": VERSION,
        "blueprint": detector.blueprint.to_json(),
        "levels": detector.levels,
        "layers": {
            layer.node.name: {"slope": layer.slope, "eps": layer.norm.eps if layer.norm else None}
            for layer in detector.hidden
        },
        "state": {name: stored(name, value) for name, value in detector.state_dict().items()},
    }


def unpack(content: dict[str, Any]) -> Detector:
    limits.check_version(content["version"], VERSION)
    detector = Detector(Blueprint.from_json(content["blueprint"]))
    for layer in detector.hidden:
        settings = content["layers"][layer.node.name]
        layer.slope = settings["slope"]
        if layer.norm and settings["eps"] is not None:
            layer.norm.eps = settings["eps"]
        else:
            layer.assign(*layer.folded())
        if content["levels"] is not None:
            limits.check("the number of levels", content["levels"], limits.LEVELS)
            layer.use_qcfs(content["levels"], torch.ones(1))
    detector.load_state_dict(content["state"])
    return detector


def encode(detector: Detector, half: bool = False, extra: Mapping[str, Any] = {}) -> bytes:
    torch.save(pack(detector, half) | dict(extra), buffer := io.BytesIO())
    return buffer.getvalue()


def save(detector: Detector, path: Path, half: bool = False, extra: Mapping[str, Any] = {}) -> None:
    with atomic(path) as draft:
        draft.write_bytes(encode(detector, half, extra))


def read_progress(path: Path) -> dict[str, Any]:
    """A checkpoint with the state of its trainer."""
    with reading(path, "training checkpoint"), path.open("rb") as file:
        check_archive(file)
        content = torch.load(file, map_location="cpu", weights_only=True)
        limits.check_version(content["version"], VERSION)
        return {"trainer": content["trainer"]} | content
