"""An integer network behind the `Model` interface, on any backend."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from threading import Lock

import numpy as np

from neurodet.backends.base import Backend, Job, Outputs
from neurodet.backends.registry import is_native, start
from neurodet.detection.model import Heads, Model
from neurodet.detection.options import DEFAULTS, BackendChoice, Loihi, Netx, RunOptions
from neurodet.integer.network import Network
from neurodet.targets.netx.file import NetxFile
from neurodet.targets.netx.layers import depths
from neurodet.targets.netx.offload import offloaded
from neurodet.text import count


@dataclass(frozen=True)
class _Started:
    choice: BackendChoice
    backend: Backend


@dataclass
class _Shelf:
    """One process's started backends, at most one of each name."""

    lock: Lock = field(default_factory=Lock)
    started: dict[str, _Started] = field(default_factory=dict)


class SpikingModel(Model):
    """Backends start on first use and stay up until `close`, or until the settings change."""

    def __init__(self, source: NetxFile | Network) -> None:
        if isinstance(source, NetxFile):
            self.file, source = source, source.network
        self.network, self.blueprint = source, source.blueprint
        self._shelves: dict[int, _Shelf] = {}

    @property
    def _shelf(self) -> _Shelf:
        """A fork starts its own backends."""
        return self._shelves.setdefault(os.getpid(), _Shelf())

    @cached_property
    def file(self) -> NetxFile:
        """For a bare network, the stock layers are built only if something asks for them."""
        return NetxFile.of(self.network, Path("network.net"))

    def stream(
        self, frames: Iterable[np.ndarray], options: RunOptions = DEFAULTS
    ) -> Iterator[Heads]:
        network, share = self.network, options.schedule_for(self.network).share
        for outputs in self.outputs(frames, options):
            yield network.maps(outputs, share)

    def trains(self, frame: np.ndarray, options: RunOptions) -> dict[str, np.ndarray]:
        layers = tuple(self.network.neurons)
        (outputs,) = self.outputs([frame], options, probes=layers)
        return {name: outputs[name].transpose(0, 3, 1, 2) for name in layers}

    def timing(self, options: RunOptions) -> str:
        """How a backend spends its steps. Stock layers have a timing of their own."""
        schedule = options.schedule_for(self.network)
        if not isinstance(options.backend, Netx | Loihi):
            return schedule.describe(self.network.graph)
        latency = max(depths(offloaded(self.file.form.layers, options.backend.host_layers)))
        return f"stock NetX layers, 1 step a frame, a latency of {count(latency, 'step')}"

    def outputs(
        self,
        frames: Iterable[np.ndarray],
        options: RunOptions = DEFAULTS,
        probes: tuple[str, ...] = (),
        trains: bool = True,
    ) -> Iterator[Outputs]:
        """The integer results for each frame."""
        choice, schedule = options.backend_or_default(), options.schedule_for(self.network)
        frames = iter(frames)
        for first in islice(frames, 1):
            height, width, _ = first.shape
            taken = self._take(choice, Job(self.network, schedule, height, width, probes, trains))
            try:
                yield from taken.backend.stream(chain([first], frames))
            except BaseException:
                taken.backend.close()
                raise
            if self._shelf.started.setdefault(choice.name, taken) is not taken:
                taken.backend.close()

    def _take(self, choice: BackendChoice, job: Job) -> _Started:
        """A backend for the job. It is off the shelf while in use, unless streams can share it."""
        shelf = self._shelf
        with shelf.lock:
            taken = shelf.started.pop(choice.name, None)
            if taken is None or (taken.choice, taken.backend.job) != (choice, job):
                if taken:
                    taken.backend.close()
                taken = _Started(choice, start(choice, job, lambda: self.file))
            if is_native(choice):
                shelf.started[choice.name] = taken
        return taken

    def reentrant(self, options: RunOptions = DEFAULTS) -> bool:
        return is_native(options.backend_or_default())

    def close(self) -> None:
        while self._shelf.started:
            _, started = self._shelf.started.popitem()
            started.backend.close()
