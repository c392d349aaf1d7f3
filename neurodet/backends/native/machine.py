"""A plan with the memory to run it."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np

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
        self.chunk = min(chunk, self.job.schedule.steps, 1 + CHUNK_BYTES // plan.spike_size)
        size = self.chunk * plan.spike_size
        self.memory = Memory(
            plan.constants,
            aligned(size, np.uint8).reshape(self.chunk, -1),
            aligned(size, np.uint16),
            aligned(plan.state_size, np.int32),
        )
        spiking = [name for name in plan.part.outputs if name not in plan.totals]
        self.ports = [self._ports(spiking, slot) for slot in range(self.chunk)]

    def _ports(self, names: list[str], slot: int) -> dict[str, list[tuple[np.ndarray, int]]]:
        """For each output, a view of each of its spans, with the channels that it holds."""
        spans = self.plan.spans
        return {n: [(self._cells(span, slot), span.channels) for span in spans[n]] for n in names}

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
        arguments = self.plan.operations, self.memory, np.zeros(2 * DONE, np.int64), start, stop
        for _ in range(threads - 1):
            _helpers(threads - 1, os.getpid()).submit(execute, *arguments)
        execute(*arguments)

    def _write(self, name: str, value: np.ndarray) -> None:
        span = self.plan.spans[name][0]
        if name == IMAGE:
            # OpenCV interleaves three colour planes ten times faster than a NumPy copy does.
            planar = value.strides[1] == 1
            pixels = cv2.merge([value[..., c] for c in range(3)]) if planar else value
            self._planes(span, 0)[0] = pixels
            return
        if spare := -value.shape[2] % BLOCK:
            value = np.pad(value, ((0, 0), (0, 0), (0, spare)))
        self._cells(span, 0)[:] = np.ascontiguousarray(value).view(CELL)

    def _read(self, step: int, slot: int) -> Outputs:
        outputs = {}
        for name, spans in self.ports[slot].items():
            pieces = [cells.copy().view(np.uint8)[..., :channels] for cells, channels in spans]
            outputs[name] = np.concatenate(pieces, 2) if len(pieces) > 1 else pieces[0]
        if step == self.job.schedule.steps - 1:
            outputs |= {name: self._total(name) for name in self.plan.totals}
        return outputs

    def _cells(self, span: Span, slot: int) -> np.ndarray:
        """A view of a span as [height, width, block], each element 16 channels."""
        return self._planes(span, slot).view(CELL)[..., 0].transpose(1, 2, 0)

    def _total(self, name: str) -> np.ndarray:
        """A head's sums as [height, width, channels]. Whole blocks move faster than numbers."""
        (span,), start = self.plan.spans[name], self.plan.totals[name]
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
