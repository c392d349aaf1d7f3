"""Turning symbols into layers, when a convolution, a pool or an output needs them."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch

from neurodet.errors import unsupported
from neurodet.graph.formula import LINEAR, Formula
from neurodet.graph.nodes import IMAGE
from neurodet.graph.window import POINT, Window
from neurodet.importers.assembly import Assembly, Filters, Qcfs, formula_of, unshuffled
from neurodet.importers.onnx.pointwise import as_qcfs, peel
from neurodet.importers.onnx.symbols import Attended, Convolved, Map, Signal, Summed, Term, View


@dataclass(frozen=True)
class Channel:
    """One channel of a map, as `gain · layer[number, row::step, column::step] + shift`."""

    layer: str
    number: int
    row: int = 0
    column: int = 0
    step: int = 1
    gain: float = 1.0
    shift: float = 0.0


class Layers:
    def __init__(self, net: Assembly) -> None:
        self.net = net
        self.terms: list[Term] = []
        self.starts = [0]
        """The number of each term's first element in a `View`, and one more for the next."""
        self.made: dict[object, str] = {}
        self.divides_pixels = False
        """Whether the model scales its image down, and so takes it from 0 to 255."""

    def view(self, x: Map) -> View:
        if isinstance(x, View):
            return x
        if x not in self.terms:
            self.terms.append(x)
            self.starts.append(self.starts[-1] + int(np.prod(x.shape)))
        i = self.terms.index(x)
        dtype = np.int32 if self.starts[i + 1] < 2**31 else np.int64
        return View(np.arange(self.starts[i], self.starts[i + 1], dtype=dtype).reshape(x.shape))

    def terms_in(self, index: np.ndarray) -> list[Term]:
        numbers = np.searchsorted(self.starts, index.ravel(), "right") - 1
        return [self.terms[i] for i in np.flatnonzero(np.bincount(numbers))]

    def signal(self, x: Map) -> str:
        """The name of a layer whose output is `x`."""
        term = x if isinstance(x, Term) else Term(x)
        if term not in self.made:
            self.made[term] = self._make(term)
        return self.made[term]

    def convolved(self, x: Map, filters: Filters, window: Window, tensor: str = "") -> Convolved:
        """A convolution of `x`, which takes in what scaling and rearranging it can."""
        channels = self._channels(x)
        if any(window.padding) and any(channel.shift for channel in channels):
            channels = self._own(self.signal(x))  # its padding is not shifted
        groups, outputs = len(channels) // filters.weight.shape[1], len(filters.weight)
        gain, shift = (
            torch.tensor(values).view(groups, -1, 1, 1).repeat_interleave(outputs // groups, 0)
            for values in zip(*((c.gain, c.shift) for c in channels), strict=True)
        )
        filters = Filters(
            filters.weight * gain, filters.bias + (filters.weight * shift).sum((1, 2, 3))
        )
        shape = 1, outputs, window.rows.outputs(x.shape[2]), window.columns.outputs(x.shape[3])
        places = [(c.layer, c.number) for c in channels]
        if self._needs_a_convolution(channels):
            whole = channels[0].layer == IMAGE
            self.divides_pixels |= whole and abs(channels[0].gain) < 0.05
            distinct = (
                [(c.layer, c.number) for c in self._own(IMAGE)] if whole else sorted(set(places))
            )
            corners = [(distinct.index((c.layer, c.number)), c.row, c.column) for c in channels]
            dense = replace(filters, weight=_one_group(filters.weight, groups))
            filters, window = unshuffled(dense, window, channels[0].step, corners, len(distinct))
            places = distinct
        return Convolved(self._gathered(places), filters, window, tensor, shape)

    def heads(self, x: Map) -> list[str]:
        """Heads whose currents, side by side, are `x`."""
        parts = [x] if isinstance(x, Term) else self._whole_terms(x) or [Term(x)]
        convolutions = []
        for part in parts:
            gain, shift, rest = peel(part.formula, part.shape[1])
            if not isinstance(part.root, Convolved) or rest != LINEAR:
                copies = Filters(torch.ones(x.shape[1], 1, 1, 1), torch.zeros(x.shape[1]))
                return [self.head(self.convolved(x, copies, POINT))]
            convolutions.append(replace(part.root, filters=part.root.filters.then(gain, shift)))
        return list(map(self.head, convolutions))

    def head(self, x: Convolved) -> str:
        return self.net.convolve(x.source, x.filters, x.window, None)

    def _make(self, term: Term) -> str:
        net, root, count = self.net, term.root, term.shape[1]
        gain, shift, neuron = _neuron(term.formula, count)
        if isinstance(root, Signal | View):
            channels = self._channels(Term(root))
            if term.formula == LINEAR and self._is_wiring(channels):
                return self._gathered([(c.layer, c.number) for c in channels])
            root = Summed([Term(root)], term.shape)
            if self._needs_a_convolution(channels):
                copies = Filters(torch.ones(count, 1, 1, 1), torch.zeros(count))
                root = self.convolved(root.inputs[0], copies, POINT)
        match root:
            case Convolved():
                return net.convolve(
                    root.source, root.filters.then(gain, shift), root.window, neuron
                )
            case Summed():
                sources, filters = self._summands(root)
                return net.fill(
                    net.add(*sources, formula=formula_of(neuron)), filters.then(gain, shift), neuron
                )
            case Attended() if term.formula != LINEAR:
                return self._make(Term(Summed([Term(root)], term.shape), term.formula))
        keys = net.values[root.sources[0]].channels
        scale = Filters(torch.full((keys, 1, 1, 1), root.scale), torch.zeros(count))
        return net.fill(net.attention(*root.sources, heads=root.heads, formula=LINEAR), scale)

    def _summands(self, total: Summed) -> tuple[list[str], Filters]:
        inputs = [self._channels(x) for x in total.inputs]
        inputs = [
            self._own(self.signal(x)) if self._needs_a_convolution(channels) else channels
            for x, channels in zip(total.inputs, inputs, strict=True)
        ]
        sources = [self._gathered([(c.layer, c.number) for c in channels]) for channels in inputs]
        gains = torch.tensor([[c.gain for c in channels] for channels in inputs])
        shifts = torch.tensor([[c.shift for c in channels] for channels in inputs])
        return sources, Filters(gains.T[..., None, None], shifts.sum(0))

    def _channels(self, x: Map) -> list[Channel]:
        if isinstance(x, View):
            return self._viewed(x)
        if not isinstance(x.root, Signal | View):
            return self._own(self.signal(x))
        gains, shifts, rest = peel(x.formula, x.shape[1])
        if rest != LINEAR:
            return self._own(self.signal(x))
        channels = self._own(x.root.name) if isinstance(x.root, Signal) else self._viewed(x.root)
        return [
            replace(c, gain=c.gain * gain, shift=c.shift * gain + shift)
            for c, gain, shift in zip(channels, gains.tolist(), shifts.tolist(), strict=True)
        ]

    def _viewed(self, view: View) -> list[Channel]:
        """Each channel of a view must be a channel of a term, or every n-th pixel of one."""
        channels, inner = [], dict[int, list[Channel]]()
        height, width = view.shape[2:]
        for plane in view.index[0]:
            i = int(np.searchsorted(self.starts, plane[0, 0], "right")) - 1
            term = self.terms[i]
            number, row, column = map(
                int, np.unravel_index(plane[0, 0] - self.starts[i], term.shape[1:])
            )
            step = term.shape[3] // width
            expected = step * np.add.outer(term.shape[3] * np.arange(height), np.arange(width))
            tiles = term.shape[2:] == (step * height, step * width) and max(row, column) < step
            if not (tiles and np.array_equal(plane - plane[0, 0], expected)):
                raise unsupported("it crops, flips or transposes a map on the way to a layer")
            if i not in inner:
                inner[i] = self._channels(term)
            c = inner[i][number]
            row, column = c.row + c.step * row, c.column + c.step * column
            channels.append(
                Channel(
                    c.layer,
                    c.number,
                    row,
                    column,
                    c.step * step,
                    c.gain * view.gain,
                    c.shift * view.gain,
                )
            )
        if len({(c.step, c.layer == IMAGE) for c in channels}) > 1:
            return [c for part in self._runs(view, channels) for c in self._own(self.signal(part))]
        return channels

    def _runs(self, view: View, channels: list[Channel]) -> list[View]:
        """The view, cut wherever its channels change from one kind to another."""
        lengths = [
            len(list(run)) for _, run in groupby(channels, lambda c: (c.step, c.layer == IMAGE))
        ]
        return [
            View(index, view.gain) for index in np.split(view.index, np.cumsum(lengths)[:-1], 1)
        ]

    def _whole_terms(self, view: View) -> list[Term]:
        """The terms of which a view is a concat, if it is one."""
        firsts = view.index[0, :, 0, 0].tolist()
        terms = [self.terms[self.starts.index(first)] for first in firsts if first in self.starts]
        if view.gain != 1 or {term.shape[2:] for term in terms} != {view.shape[2:]}:
            return []
        whole = np.concatenate([self.view(term).index for term in terms], 1)
        return terms if np.array_equal(whole, view.index) else []

    def _own(self, layer: str) -> list[Channel]:
        return [Channel(layer, number) for number in range(self.net.values[layer].channels)]

    def _needs_a_convolution(self, channels: list[Channel]) -> bool:
        """Only a convolution can read the image, or every n-th pixel."""
        return channels[0].step > 1 or channels[0].layer == IMAGE

    def _is_wiring(self, channels: list[Channel]) -> bool:
        unscaled = all((c.gain, c.shift) == (1, 0) for c in channels)
        return unscaled and not self._needs_a_convolution(channels)

    def _gathered(self, places: list[tuple[str, int]]) -> str:
        """A layer with these channels of other layers, made of slices and a concat."""
        if (key := tuple(places)) not in self.made:
            runs = [list(run) for _, run in groupby(places, lambda place: place[0])]
            layer, numbers = places[0][0], [number for _, number in places]
            if len(runs) > 1:
                self.made[key] = self.net.concat(*map(self._gathered, runs))
            elif numbers == list(range(self.net.values[layer].channels)):
                self.made[key] = layer
            else:
                self.made[key] = self.net.slice(layer, numbers)
        return self.made[key]


def _neuron(formula: Formula, channels: int) -> tuple[torch.Tensor, torch.Tensor, Formula | Qcfs]:
    """The gain and shift that can go into a layer's weights, and the neuron that is left."""
    gain, shift, rest = peel(formula, channels)
    if found := as_qcfs(rest, channels):
        return gain * found[0], shift * found[0] + found[1], found[2]
    return gain, shift, rest


def _one_group(weight: torch.Tensor, groups: int) -> torch.Tensor:
    blocks = weight.unflatten(0, (groups, -1))[:, :, None]
    return (blocks * torch.eye(groups).view(groups, 1, groups, 1, 1, 1)).flatten(0, 1).flatten(1, 2)
