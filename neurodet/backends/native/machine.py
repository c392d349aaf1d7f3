"""A plan with the memory to run it."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np

from neurodet.backends.arrays.stepper import ArrayStepper
from neurodet.backends.base import Outputs
from neurodet.backends.native.interpreter import DONE, execute
from neurodet.backends.native.layout import Span, aligned
from neurodet.backends.native.operations import Memory
from neurodet.backends.native.plan import Plan
from neurodet.backends.native.simd import BLOCK, PIXELS
from neurodet.graph.nodes import IMAGE

CHUNK_STEPS = 8
CHUNK_BYTES = 2**27
"""A layer takes several steps before the next starts, which keeps its weights in the cache."""
CELL = f"V{BLOCK}"


class Machine:
    def __init__(self, plan: Plan, chunk: int = CHUNK_STEPS) -> None:
        self.plan, self.job = plan, plan.part.job
        self.chunk = min(
            1 if plan.hosted else chunk, self.job.schedule.steps, 1 + CHUNK_BYTES // plan.spike_size
        )
        size = self.chunk * plan.spike_size
        self.memory = Memory(
            plan.constants,
            aligned(size, np.uint8).reshape(self.chunk, -1),
            aligned(size, np.uint16),
            aligned(plan.state_size, np.int32),
        )
        for span in (span for span in plan.spans if span.zero):
            self.memory.spikes[:, span.offset : span.offset + span.size] = span.zero
        self.spiking = [name for name in plan.part.outputs if name not in plan.totals]
        self.hosts = [(hosted.before, ArrayStepper(hosted.part)) for hosted in plan.hosted]
        self._views: dict[tuple[Span, int], np.ndarray] = {}

    def step(self, step: int, inputs: Mapping[str, np.ndarray]) -> Outputs:
        """Take step number `step` of a frame. The image comes in the first, heads in the last."""
        for name, value in inputs.items():
            self._write(name, value)
        self._execute(step, step + 1, threads=1)
        return self._read(step, 0)

    def steps(self, frame: np.ndarray, threads: int) -> Iterator[Outputs]:
        """A whole network's outputs in each step of a frame."""
        self._write(IMAGE, frame)
        steps = self.job.schedule.steps
        for start in range(0, steps, self.chunk):
            chunk = range(start, min(steps, start + self.chunk))
            self._execute(chunk.start, chunk.stop, threads)
            yield from (self._read(step, step - start) for step in chunk)

    def _execute(self, start: int, stop: int, threads: int) -> None:
        operations, done = self.plan.operations, 0
        for before, host in self.hosts:
            self._interpret(operations[done:before], start, stop, threads)
            inputs = {name: self._spikes(name, 0) for name in host.part.inputs}
            for name, spikes in host.step(start, inputs).items():
                self._write(name, spikes)
            done = before
        self._interpret(operations[done:], start, stop, threads)

    def _interpret(self, operations: np.ndarray, start: int, stop: int, threads: int) -> None:
        if not len(operations):
            return
        arguments = operations, self.memory, np.zeros(2 * DONE, np.int64), start, stop
        for _ in range(threads - 1):
            _helpers(threads - 1, os.getpid()).submit(execute, *arguments)
        execute(*arguments)

    def _write(self, name: str, value: np.ndarray) -> None:
        (span,) = self.plan.places[name].spans
        if name == IMAGE:
            # OpenCV interleaves three colour planes ten times faster than a NumPy copy does.
            planar = value.strides[1] == 1 and value.shape[2] == 3
            pixels = cv2.merge([value[..., c] for c in range(3)]) if planar else value
            self._planes(span, 0)[0] = pixels
            return
        if span.zero:
            value = value.view(np.uint8) + np.uint8(span.zero)
        if spare := -value.shape[2] % BLOCK:
            value = np.pad(value, ((0, 0), (0, 0), (0, spare)))
        self._cells(span, 0)[:] = np.ascontiguousarray(value).view(CELL)

    def _read(self, step: int, slot: int) -> Outputs:
        outputs = {name: self._spikes(name, slot) for name in self.spiking}
        if step == self.job.schedule.steps - 1:
            outputs |= {name: self._total(name) for name in self.plan.totals}
        return outputs

    def _spikes(self, name: str, slot: int) -> np.ndarray:
        placed, pieces = self.plan.places[name], []
        for span in placed.spans:
            piece = self._cells(span, slot).copy().view(np.uint8)[..., : span.channels]
            if span.zero:
                piece -= np.uint8(span.zero)
            pieces.append(piece.view(self.job.network.dtype))
        spikes = np.concatenate(pieces, 2) if len(pieces) > 1 else pieces[0]
        return spikes if placed.picks is None else spikes.take(placed.picks, axis=2)

    def _cells(self, span: Span, slot: int) -> np.ndarray:
        """A view of a span as [height, width, block], each element 16 channels."""
        if (span, slot) not in self._views:
            self._views[span, slot] = self._planes(span, slot).view(CELL)[..., 0].transpose(1, 2, 0)
        return self._views[span, slot]

    def _total(self, name: str) -> np.ndarray:
        """A head's sums as [height, width, channels]. Whole blocks move faster than numbers."""
        (span,), start = self.plan.places[name].spans, self.plan.totals[name]
        grid, places = span.grid, span.grid.tiles * PIXELS
        sums = self.memory.state[start : start + span.blocks * places * BLOCK]
        cells = sums.view(f"V{4 * BLOCK}").reshape(span.blocks, places)
        by_pixel = cells[:, : grid.height * grid.width].T.copy().view(np.int32)
        return by_pixel.reshape(grid.height, grid.width, -1)[..., : span.channels]

    def _planes(self, span: Span, slot: int) -> np.ndarray:
        """A view of a span without its border, [block, height, width, depth]."""
        grid, edge = span.grid, span.grid.border
        flat = self.memory.spikes[slot, span.offset : span.offset + span.blocks * grid.plane]
        planes = flat.reshape(span.blocks, grid.height + 2 * edge, -1, grid.depth)
        return planes[:, edge : edge + grid.height, edge : edge + grid.width]


@cache
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """For each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(count)
