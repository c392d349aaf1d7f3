"""An integer network behind the `Model` interface, on any backend."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from neurodet.arguments import public
from neurodet.backends.base import Backend, Job, Outputs
from neurodet.backends.registry import is_native, start
from neurodet.detection.model import Heads, Model
from neurodet.detection.sources import Source, frames_of
from neurodet.graph.network import Network
from neurodet.graph.schedule import Schedule
from neurodet.netx.file import NetFile
from neurodet.netx.layers import depths
from neurodet.netx.offload import offloaded
from neurodet.text import count

Running = dict[str, tuple[Any, Backend]]
"""Backends by name, each with its settings."""


class SpikingModel(Model):
    """Backends start on first use and stay up until `close`, or until the settings change."""

    def __init__(self, source: NetFile | Network) -> None:
        if isinstance(source, NetFile):
            self.file, source = source, source.network
        self.network = source
        self.blueprint, self.levels = self.network.blueprint, self.network.levels
        self._started: dict[int, tuple[Lock, Running]] = {}

    @property
    def _own(self) -> tuple[Lock, Running]:
        """This process's backends, and the lock for starting one. A fork starts its own."""
        return self._started.setdefault(os.getpid(), (Lock(), {}))

    @cached_property
    def file(self) -> NetFile:
        """For a bare network, the stock layers are built only if something asks for them."""
        return NetFile.of(self.network, Path("network.net"))

    def stream(self, frames: Iterable[np.ndarray], **how: Any) -> Iterator[Heads]:
        network = self.network
        share = self.schedule(how.get("schedule"), how.get("steps")).share(network.levels)
        for outputs in self.outputs(frames, **how):
            yield [network.finish(h.name, outputs[h.name], share) for h in network.graph.heads]

    @public
    def spikes(self, image: Source, **how: Any) -> dict[str, np.ndarray]:
        layers = tuple(self.network.neurons)
        (outputs,) = self.outputs(frames_of([image], self.blueprint), probes=layers, **how)
        return {name: outputs[name].transpose(0, 3, 1, 2) for name in layers}

    def schedule(self, name: str | None = None, steps: int | None = None) -> Schedule:
        return Schedule.of(self.network.levels, name, steps)

    def timing(
        self, backend: str | None, schedule: str | None, steps: int | None, host_layers: int
    ) -> str:
        """How a backend spends its steps. Stock layers have a timing of their own."""
        chosen = self.schedule(schedule, steps)
        if backend not in ("netx", "loihi"):
            return chosen.describe(self.network.graph)
        latency = max(depths(offloaded(self.file.form.layers, host_layers)))
        return f"stock NetX layers, 1 step a frame, a latency of {count(latency, 'step')}"

    def outputs(
        self,
        frames: Iterable[np.ndarray],
        backend: str | None = None,
        schedule: str | None = None,
        steps: int | None = None,
        probes: tuple[str, ...] = (),
        trains: bool = True,
        **options: Any,
    ) -> Iterator[Outputs]:
        """The integer results for each frame. `options` go to the backend."""
        name, timing, frames = backend or "native", self.schedule(schedule, steps), iter(frames)
        starting, shelf = self._own
        for first in islice(frames, 1):
            settings: Any = (timing, *first.shape[:2], probes, trains), options
            with starting:
                key, running = shelf.pop(name, (None, None))
                if running is None or key != settings:
                    if running:
                        running.close()
                    running = start(
                        name, Job(self.network, *settings[0]), lambda: self.file, **options
                    )
                # Other backends are off the shelf while in use, so that streams get one each.
                if is_native(name):
                    shelf[name] = settings, running
            try:
                yield from running.stream(chain([first], frames))
            except BaseException:
                running.close()
                raise
            if shelf.setdefault(name, (settings, running))[1] is not running:
                running.close()

    def reentrant(self, **how: Any) -> bool:
        return is_native(how.get("backend"))

    def close(self) -> None:
        _, shelf = self._own
        while shelf:
            shelf.popitem()[1][1].close()
