"""Proving the native engine's spikes equal to those of Brian2, Lava and stock NetX."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, islice
from pathlib import Path

import numpy as np

from neurodet.analysis.comparison import Row, Verification
from neurodet.analysis.consistency import consistency
from neurodet.analysis.stimuli import stimuli
from neurodet.arguments import public
from neurodet.backends.base import Job
from neurodet.backends.lava import compat
from neurodet.backends.model import SpikingModel
from neurodet.data.listing import expand
from neurodet.detection.options import Lava, Native, Netx, RunOptions
from neurodet.detection.sources import frames_of
from neurodet.errors import NeurodetError
from neurodet.graph.nodes import IMAGE, Weighted
from neurodet.integer.file import NETWORK
from neurodet.integer.network import Network
from neurodet.integer.schedules import SCHEDULES, Binary, Exact, Graded, Rate, Schedule
from neurodet.progress import track
from neurodet.targets.netx.file import NetxFile
from neurodet.tasks.load import ModelOrPath, spiking

TILE_SYNAPSES = 3_000_000
SAMPLE_SYNAPSES = 15_000_000
"""What Brian2 simulates of a whole network, unless it is to check every neuron."""
BRIAN_IMAGES = 2
MOST_UNARY_STEPS = 16
PER_LAYER_NEURONS = 5_000_000
"""Lava's Processes share the layers of a larger network, because each takes much memory."""


@dataclass(frozen=True)
class Reference:
    """Something that computes the network with none of the native engine's arithmetic."""

    name: str
    schedules: tuple[type[Schedule], ...]
    backend: Lava | Netx | None = None
    """None is Brian2, which is no backend."""
    module: str | None = None
    """The part of Lava that it needs."""


BRIAN = Reference("brian2", (Exact, Binary, Rate))
LAVA = Reference("lava", (*SCHEDULES.values(),), Lava(per_layer=True, reference=True), "lava.magma")
NETX = Reference("netx", (Graded,), Netx(), "lava.lib.dl")
REFERENCES = {reference.name: reference for reference in (BRIAN, LAVA, NETX)}


@public
def verify(
    model: ModelOrPath,
    images: str | Path | Iterable[str | Path] = (),
    against: Sequence[str] | str | None = None,
    every_neuron: bool = False,
    steps: int | None = None,
) -> Verification:
    """Compare every layer's spikes, step by step, and check that the file agrees with itself.

    `against` defaults to all the references that are installed. `steps` is T for `rate`.
    """
    if isinstance(model, str | Path) and Path(model).suffix.lower() in NETWORK.suffixes:
        model = SpikingModel(NetxFile.read(Path(model)))  # unchecked, so as to find the damage
    detector, result = spiking(model), Verification()
    references = _references(against, result.notes)
    if NETX in references and (cause := detector.file.lacks_layers):
        references.remove(NETX)
        result.notes.append(f"NetX was left out, because {cause}.")
    files = expand([images] if isinstance(images, str | Path) else images)
    frames = partial(frames_of, files, detector.blueprint) if files else stimuli(detector).__iter__
    count = len(files) or len(list(frames()))
    if not files:
        result.notes.append(f"No images were given, so {count} were generated.")
    result.rows += consistency(detector.file)
    size, layers = detector.blueprint.size, tuple(detector.network.neurons)
    usable = _schedules(detector.network, steps, result.notes)
    for reference in references:
        for kind in (kind for kind in reference.schedules if kind in usable):
            schedule = kind.of(detector.network.levels, steps if kind is Rate else None)
            job = Job(detector.network, schedule, size.height, size.width, layers)
            rows = {name: Row(reference.name, kind.name, name) for name in job.network.weights}
            if reference.backend:
                _against_lava(detector, job, frames, rows, reference.backend)
            else:
                _against_brian(detector, job, frames(), rows, every_neuron)
            for row in rows.values():
                row.share = row.neurons / (count * job.graph.values[row.layer].size)
            result.rows += rows.values()
    if any(row.share < 1 for row in result.rows):
        result.notes.append("Brian2 simulated a sample of each layer; --every-neuron checks all.")
    spiked = {row.layer for row in result.rows if row.spikes}
    if references and (silent := [name for name in layers if name not in spiked]):
        result.notes.append(f"No spike was compared in {', '.join(silent)}: try other images.")
    return result


def _schedules(network: Network, steps: int | None, notes: list[str]) -> list[type[Schedule]]:
    if steps is not None:
        RunOptions(None, Rate, steps).schedule_for(network)
    if network.graph.is_plain or network.levels <= MOST_UNARY_STEPS:
        return list(network.schedules)
    notes.append(
        f"The exact schedule was left out, because it takes {network.levels} steps a frame."
    )
    return [kind for kind in network.schedules if kind is not Exact]


def _references(against: Sequence[str] | str | None, notes: list[str]) -> list[Reference]:
    if against is None:
        if compat.installed("lava.lib.dl"):
            return list(REFERENCES.values())
        notes.append(f"Lava is not installed, so it was left out; add it with: {compat.INSTALL}")
        return [BRIAN]
    names = [name.strip() for name in against.split(",")] if isinstance(against, str) else against
    if unknown := [name for name in names if name not in list(REFERENCES)]:
        raise NeurodetError(
            f"cannot verify against {unknown[0]!r}: choose from {', '.join(REFERENCES)}"
        )
    references = [REFERENCES[name] for name in names]
    for module in filter(None, (reference.module for reference in references)):
        compat.require(module)
    return references


def _run(
    model: SpikingModel, job: Job, frames: Iterable[np.ndarray], backend: Native | Lava | Netx
) -> Iterator[dict[str, np.ndarray]]:
    """Each frame's outputs with the neurons along one axis."""
    options = RunOptions(backend, type(job.schedule), job.schedule.steps)
    for outputs in model.outputs(frames, options, job.probes):
        yield {name: values.reshape(*values.shape[:-3], -1) for name, values in outputs.items()}


def _against_lava(
    model: SpikingModel,
    job: Job,
    frames: Callable[[], Iterable[np.ndarray]],
    rows: dict[str, Row],
    backend: Lava | Netx,
) -> None:
    if isinstance(backend, Lava) and job.neurons > PER_LAYER_NEURONS:
        backend = replace(backend, per_layer=False)
    pairs = zip(
        _run(model, job, frames(), Native()), _run(model, job, frames(), backend), strict=True
    )
    with model:
        for image, (ours, theirs) in enumerate(
            track(pairs, f"{backend.name}, {job.schedule.name}")
        ):
            for name, row in rows.items():
                row.add(ours[name], theirs[name], job.graph.values[name], image)


def _against_brian(
    model: SpikingModel, job: Job, frames: Iterable[np.ndarray], rows: dict[str, Row], every: bool
) -> None:
    """Each layer is driven by the engine's spikes from the layers before it."""
    from neurodet.backends.brian.simulation import simulate

    for n, batch in enumerate(islice(batched(frames, BRIAN_IMAGES), None if every else 1)):
        results = list(_run(model, job, batch, Native()))
        ours = {name: np.stack([outputs[name] for outputs in results]) for name in job.outputs}
        given = {IMAGE: np.reshape(batch, (len(batch), -1))} | {n: ours[n] for n in job.probes}
        tiles = [
            (conv.layer, tile) for conv in job.graph.weighted for tile in _tiles(job, conv, every)
        ]
        for name, tile in track(tiles, f"brian2, {job.schedule.name}"):
            inputs = {source: spikes for source, spikes in given.items() if source != name}
            for i, theirs in enumerate(simulate(job, {name: tile}, inputs)[name]):
                image, value = n * BRIAN_IMAGES + i, job.graph.values[name]
                rows[name].add(ours[name][i][..., tile], theirs, value, image, tile)


def _tiles(job: Job, conv: Weighted, every: bool) -> list[np.ndarray]:
    """Runs of a layer's neurons. A sample has all channels, at two corners and at random places."""
    channels, height, width = job.graph.values[conv.name].shape
    # Long frames cost memory for each neuron, whatever its synapses.
    cost = max(job.graph.fan_in(conv), 4 * job.schedule.steps)
    places = np.arange(height * width)
    if not every:
        count = min(TILE_SYNAPSES, SAMPLE_SYNAPSES // len(job.graph.weighted)) // (channels * cost)
        places = np.union1d(np.random.default_rng(0).permutation(places)[:count], places[[0, -1]])
    neurons = (places[:, None] * channels + np.arange(channels)).ravel()
    return np.array_split(neurons, -(-len(neurons) * cost // TILE_SYNAPSES))
