"""Whether a GPU can really be used."""

import torch

from neurodet.progress import note
from neurodet.text import first_line


def usable_gpu(index: int | None = None) -> bool:
    """A GPU may be listed, and yet be busy, too old for this PyTorch, or without a driver."""
    if not torch.cuda.device_count():
        return False
    try:
        torch.ones(1, device="cuda" if index is None else f"cuda:{index}").add(1).item()
    except Exception as error:
        note(f"A GPU is listed but cannot be used, so this runs on the CPU: {first_line(error)}")
        return False
    return True
