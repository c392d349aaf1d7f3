"""Our checkpoint: tensors and plain values only, so it loads with `weights_only=True`."""

from pathlib import Path
from typing import Any

import torch

from neurodet import limits
from neurodet.files import atomic
from neurodet.graph.blueprint import Blueprint
from neurodet.models.detector import Detector

FORMAT = "neurodet"
VERSION = 1


def pack(detector: Detector, half: bool = False) -> dict[str, Any]:
    def stored(name: str, tensor: torch.Tensor) -> torch.Tensor:
        # Per-channel values are few, and some would overflow or vanish in half precision.
        narrow = half and name.endswith("conv.weight")
        return (tensor.half() if narrow else tensor).detach().cpu().contiguous().clone()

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


def save(detector: Detector, path: Path, half: bool = False, **extra: Any) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        torch.save(pack(detector, half) | extra, file)
