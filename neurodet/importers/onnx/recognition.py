"""Telling a model's head format by trial: its own decoding has to give the format's boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, permutations

import numpy as np

from neurodet.graph.nodes import IMAGE
from neurodet.heads.anchors import CLASSES, OBJECTNESS
from neurodet.heads.distances import SIDES, Distances
from neurodet.heads.format import HeadFormat
from neurodet.heads.formats import Darknet, Yolov5, Yolox
from neurodet.importers.onnx.symbols import Convolved, Opaque, Summed, Term, View
from neurodet.importers.onnx.tracing import Trace

NOTHING = -12.0
"""The logit of every value but those of a few made-up objects."""

Stacks = list[list[Convolved]]
"""For each grid, finest first, the convolutions that make up its head."""


@dataclass(frozen=True)
class Recognised:
    stacks: Stacks
    form: HeadFormat
    classes: int


class Trial:
    def __init__(self, trace: Trace, outputs: Sequence[str], dtype: str) -> None:
        self.trace, self.outputs, self.dtype = trace, outputs, dtype
        self.height, self.width = trace.net.values[IMAGE].grid

    def recognise(self) -> Recognised | None:
        found = sorted(self._last_convolutions(), key=lambda conv: (-conv.shape[2], conv.tensor))
        stacks = [list(stack) for _, stack in groupby(found, lambda conv: conv.shape[2:])]
        if not stacks or len({len(stack) for stack in stacks}) > 1 or len(stacks[0]) > 3:
            return None
        by_width = [sorted(stack, key=lambda conv: conv.shape[1]) for stack in stacks]
        for order in permutations(range(len(stacks[0]))):
            for candidate in self._candidates([[stack[i] for i in order] for stack in by_width]):
                if self._decodes_alike(candidate):
                    return candidate
        return None

    def _last_convolutions(self) -> set[Convolved]:
        """Those from which the outputs are computed, if they are from nothing else."""
        waiting: list[object] = [self.trace.symbols[name] for name in self.outputs]
        seen, found = set[int](), set[Convolved]()
        for x in waiting:
            if id(x) in seen:
                continue
            seen.add(id(x))
            match x:
                case Convolved():
                    found.add(x)
                case Term():
                    waiting.append(x.root)
                case View():
                    waiting += self.trace.layers.terms_in(x.index)
                case Summed() | Opaque():
                    waiting += x.inputs
                case _:
                    return set()
        return found

    def _candidates(self, stacks: Stacks) -> Iterator[Recognised]:
        widths = {tuple(conv.shape[1] for conv in stack) for stack in stacks}
        match [*widths]:
            case [(4, 1, classes)]:
                cells = (self.width / stack[0].shape[3] for stack in stacks)
                yield Recognised(stacks, Yolox(tuple(((cell, cell),) for cell in cells)), classes)
            case [(box, classes)] if box % SIDES == 0:
                yield Recognised(stacks, Distances(len(stacks), box // SIDES), classes)
            case [(_,)]:
                yield from self._with_anchors(stacks)

    def _with_anchors(self, stacks: Stacks) -> Iterator[Recognised]:
        """At logits of zero a box is its anchor. Each anchor's is found by its own objectness."""
        heads = self._empty(stacks)
        values, channels = self._run(stacks, heads)[0].shape[-1], len(heads[0])
        if values <= CLASSES or channels % values:
            return
        count = channels // values
        for i, head in enumerate(heads):
            cell = head.reshape(count, values, -1)[..., 0]
            cell[:], cell[:, OBJECTNESS] = 0, 1 - (i * count + np.arange(count)) / 4
        rows = self._run(stacks, heads)[0].reshape(-1, values)
        sizes = rows[np.argsort(-rows[:, OBJECTNESS])[: len(heads) * count], 2:OBJECTNESS]
        if len(sizes) == len(heads) * count and (sizes > 0).all() and np.isfinite(sizes).all():
            by_head = sizes.astype(float).round(3).reshape(len(heads), count, 2).tolist()
            anchors = tuple(tuple(map(tuple, head)) for head in by_head)
            for form in (Yolov5(anchors), Darknet(anchors, (1.0,) * len(heads))):
                yield Recognised(stacks, form, values - CLASSES)

    def _decodes_alike(self, candidate: Recognised) -> bool:
        heads, rng = self._empty(candidate.stacks), np.random.default_rng(0)
        for head in heads:
            head[:, -1 if head.shape[1] == 1 else 1, 0] = rng.uniform(0.3, 1.5, len(head))
        theirs = np.unique(np.concatenate(self._run(candidate.stacks, heads), None))
        rows = candidate.form.decode(heads, self.width, floor=0.1)
        centred = rows[:, :OBJECTNESS]
        corners = np.c_[centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2]
        spellings = [centred, corners]
        if isinstance(candidate.form, Yolox):  # whose usual export leaves the boxes to its caller
            spellings.append(np.array([head[:OBJECTNESS].max((1, 2)) for head in heads]))
        return (
            any(_share_among(boxes, theirs) > 0.5 for boxes in spellings)
            and _share_among(rows[:, CLASSES:].max(1, keepdims=True), theirs) > 0.5
        )

    def _empty(self, stacks: Stacks) -> list[np.ndarray]:
        shapes = ((sum(conv.shape[1] for conv in stack), *stack[0].shape[2:]) for stack in stacks)
        return [np.full(shape, NOTHING, np.float32) for shape in shapes]

    def _run(self, stacks: Stacks, heads: list[np.ndarray]) -> list[np.ndarray]:
        """The model's outputs for these heads."""
        known = dict(self.trace.constants)
        for stack, head in zip(stacks, heads, strict=True):
            parts = np.split(
                head[None].astype(self.dtype), np.cumsum([c.shape[1] for c in stack])[:-1], 1
            )
            known.update(zip((conv.tensor for conv in stack), parts, strict=True))
        values = self.trace.runtime.run_from(known)
        return [values[name].astype(np.float32) for name in self.outputs]


def _share_among(rows: np.ndarray, values: np.ndarray) -> float:
    """That of the rows whose numbers are all among some sorted values, to float16's precision."""
    after = np.searchsorted(values, rows).clip(1, len(values) - 1)
    gaps = np.minimum(np.abs(values[after] - rows), np.abs(values[after - 1] - rows))
    return float((gaps <= 0.002 + 0.004 * np.abs(rows).max(1, keepdims=True)).all(1).mean())
