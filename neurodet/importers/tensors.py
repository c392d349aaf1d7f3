"""The tensors of a pickled model, with an account of which have been used."""

import re

import torch
from torch import Tensor

from neurodet import limits
from neurodet.errors import NeurodetError, unsupported
from neurodet.heads.anchors import Anchors
from neurodet.importers.assembly import Filters, Norm
from neurodet.importers.unpickle import Stub
from neurodet.text import some

State = dict[str, Tensor]

IDLE = re.compile(
    r"(total_ops|total_params|num_batches_tracked|\.anchors|\.stride)$|\.dfl\.|\.one2one_"
)
"""What does not affect the result: statistics, what is stored twice, and YOLO26's second head."""


class Tensors:
    def __init__(self, state: State) -> None:
        if sum(tensor.numel() for tensor in state.values()) > limits.WEIGHTS:
            raise NeurodetError(f"it claims more than {limits.WEIGHTS:,} weights")
        self.state, self.unused = state, dict.fromkeys(state)

    def take(self, key: str) -> Tensor:
        self.unused.pop(key, None)
        return self.state[key].detach().float()

    def plain(self, prefix: str) -> Filters:
        weight, has_bias = self.take(f"{prefix}weight"), f"{prefix}bias" in self.state
        return Filters(weight, self.take(f"{prefix}bias") if has_bias else torch.zeros(len(weight)))

    def normed(self, prefix: str, eps: float) -> Filters:
        """A `conv` with its `bn`, unless that was fused into it."""
        filters = self.plain(f"{prefix}conv.")
        if f"{prefix}bn.weight" not in self.state:
            return filters
        scale, shift, mean, variance = (
            self.take(f"{prefix}bn.{name}")
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        return Filters(filters.weight, filters.bias, Norm(scale, shift, mean, variance, eps))

    def anchor_head(self, prefix: str, i: int, fused: bool = False) -> Filters:
        """With YOLOv7's implicit layers, which fusing folds into the head and yet keeps."""
        filters = self.plain(f"{prefix}m.{i}.")
        if f"{prefix}ia.{i}.implicit" not in self.state:
            return filters
        added, gain = (self.take(f"{prefix}{kind}.{i}.implicit").flatten() for kind in ("ia", "im"))
        bias = filters.bias + filters.weight.flatten(1) @ added
        return filters if fused else Filters(filters.weight, bias).then(gain, 0 * gain)

    def refuse_the_rest(self) -> None:
        if unread := [key for key in self.unused if not IDLE.search(key)]:
            raise unsupported(f"it has weights that no supported layer uses: {some(unread)}")


def state_of(module: Stub, prefix: str = "") -> State:
    own = module._parameters | module._buffers
    state = {prefix + name: tensor for name, tensor in own.items() if tensor is not None}
    for name, child in module._modules.items():
        state |= state_of(child, f"{prefix}{name}.") if child is not None else {}
    return state


def anchors_of(sides: Tensor, heads: int) -> Anchors:
    return tuple(tuple((w, h) for w, h in sizes) for sizes in sides.reshape(heads, -1, 2).tolist())
