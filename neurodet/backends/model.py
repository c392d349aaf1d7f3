"""An integer network behind the `Model` interface, on any backend."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from neurodet.backends.base import Backend, Job, Outputs
from neurodet.backends.registry import is_native, start
from neurodet.detection.model import Heads, Model
from neurodet.detection.sources import Source, frames_of
from neurodet.graph.network import Network
from neurodet.graph.schedule import Schedule
from neurodet.netx.file import NetFile

_STARTING = Lock()


class SpikingModel(Model):
    """Backends start on first use and stay up until `close`, or until the settings change."""

    def __init__(self, source: NetFile | Network) -> None:
        if isinstance(source, NetFile):
            self.file, source = source, source.network
        self.network = source
        self.blueprint, self.levels = self.network.blueprint, self.network.levels
        self._running: dict[str, tuple[Any, Backend]] = {}

    @cached_property
    def file(self) -> NetFile:
        """For a bare network, the stock layers are built only if something asks for them."""
        return NetFile.of(self.network, Path("network.net"))

    def stream(self, frames: Iterable[np.ndarray], **how: Any) -> Iterator[Heads]:
        network = self.network
        share = self.schedule(how.get("schedule"), how.get("steps")).share(network.levels)
        for outputs in self.outputs(frames, **how):
            yield [network.finish(h.name, outputs[h.name], share) for h in network.graph.heads]

    def spikes(self, image: Source, **how: Any) -> dict[str, np.ndarray]:
        """Each layer's spikes for one image, as uint8 [steps, channels, height, width]."""
        layers = tuple(self.network.neurons)
        (outputs,) = self.outputs(frames_of([image], self.blueprint), probes=layers, **how)
        return {name: outputs[name].transpose(0, 3, 1, 2) for name in layers}

    def schedule(self, name: str | None = None, steps: int | None = None) -> Schedule:
        return Schedule.of(self.network.levels, name, steps)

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
        for first in islice(frames, 1):
            settings: Any = (timing, *first.shape[:2], probes, trains), options
            with _STARTING:
                key, running = self._running.pop(name, (None, None))
                if running is None or key != settings:
                    if running:
                        running.close()
                    running = start(
                        name, Job(self.network, *settings[0]), lambda: self.file, **options
                    )
                # Other backends are off the shelf while in use, so that streams get one each.
                if is_native(name):
                    self._running[name] = settings, running
            try:
                yield from running.stream(chain([first], frames))
            except BaseException:
                running.close()
                raise
            if self._running.setdefault(name, (settings, running))[1] is not running:
                running.close()

    def reentrant(self, **how: Any) -> bool:
        return is_native(how.get("backend"))

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1][1].close()
