"""Our checkpoint: tensors and plain values only, so it loads with `weights_only=True`."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from neurodet import limits
from neurodet.errors import reading
from neurodet.files import atomic
from neurodet.graph import stored
from neurodet.nn.archive import check_archive
from neurodet.nn.detector import Detector

FORMAT = "neurodet"
VERSION = 2


def pack(detector: Detector, half: bool = False) -> dict[str, Any]:
    def narrowed(name: str, tensor: torch.Tensor) -> torch.Tensor:
        # Per-channel values are few, and some would overflow or vanish in half precision.
        narrow = half and name.endswith("conv.weight")
        return (tensor.half() if narrow else tensor).detach().cpu().contiguous().clone()

    slopes = stored.slopes(detector.graph)
    return {
        "format": FORMAT,
        "version": VERSION,
        "blueprint": stored.to_json(detector.blueprint),
        "levels": detector.levels,
        "layers": {
            layer.name: {
                "slope": slopes.get(layer.name),
                "eps": layer.norm.eps if layer.norm else None,
            }
            for layer in detector.hidden
        },
        "state": {name: narrowed(name, value) for name, value in detector.state_dict().items()},
    }


def unpack(content: dict[str, Any]) -> Detector:
    limits.check_version(content["version"], VERSION)
    layers = content["layers"]
    slopes = {name: layer["slope"] for name, layer in layers.items() if layer["slope"] is not None}
    detector = Detector(stored.from_json(content["blueprint"], content["levels"], slopes))
    for layer in detector.hidden:
        if layer.norm and (eps := layers[layer.name]["eps"]) is not None:
            layer.norm.eps = eps
        else:
            layer.assign(*layer.folded())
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
