"""Random graphs. One that branches has every operation, in any order and on any sources."""

import copy
from contextlib import suppress

from neurodet.errors import NeurodetError
from neurodet.graph.builder import Builder
from neurodet.graph.formula import LINEAR
from neurodet.graph.inference import infer, pixels
from neurodet.graph.nodes import IMAGE, Activation, Spike
from neurodet.graph.window import HALVING, Axis, Window

SIZES = ((32, 32), (12, 20), (7, 29))
"""Every graph runs at each of these."""
CHAIN = ("conv", "max", "avg")
BRANCHING = (*CHAIN, "upsample", "concat")
MOST_CHANNELS, LONGEST_SIDE = 80, 32


def random_graph(rng, levels=4, chain=False, any_window=False, signed=False):
    """By default it has only what NetX holds. A signed one has attention, and no average pool."""
    sketch, kinds = Sketch(rng, levels, chain, any_window, signed), CHAIN if chain else BRANCHING
    kinds = (*kinds, "add", "slice") if any_window else kinds
    kinds = [kind.replace("avg", "attention") for kind in kinds] if signed else kinds
    sketch.add("conv")
    sketch.add("halve")  # which makes room for an upsampling
    for kind in rng.permutation([*kinds, "conv", *rng.choice([*kinds, "halve"], rng.integers(4))]):
        sketch.add(kind)
    net = sketch.net
    read = {source for node in net.nodes for source in node.sources}
    for end in [name for name in net.layers if name not in read]:
        net.head(net.conv(end, 5) if rng.random() < 0.5 else end, 6, int(rng.choice([1, 3])))
    if not chain:
        net.head(sketch.pick(net.layers[:3]), 6)
    return net.graph(32)


class Sketch:
    def __init__(self, rng, levels, chain, any_window, signed):
        self.pools = ["max", "max"] if signed else ["max", "max", "avg"]
        self.rng, self.levels, self.chain, self.any_window = rng, levels, chain, any_window
        self.net, self.values = Builder(), [{IMAGE: pixels((3, *size))} for size in SIZES]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, kind):
        """Draw layers of this kind until one fits at every size."""
        for attempt in range(200):
            net, values = copy.deepcopy(self.net), [dict(each) for each in self.values]
            name = self.draw(net, kind, patient=attempt < 50)
            with suppress(NeurodetError):
                for known in values:
                    for node in net.nodes[len(self.net.nodes) :]:
                        if isinstance(node, Activation):
                            node = Spike(node.name, node.sources, self.levels)
                        known[node.name] = infer(node, [known[source] for source in node.sources])
                value = values[0][name]
                if len(net.layers) == 1 and min(values[-1][name].grid) < 2:
                    continue  # which could not be halved
                small = (value.channels <= MOST_CHANNELS or attempt > 100) and max(
                    value.grid
                ) <= LONGEST_SIDE
                if small and value.peak.max() <= 255:
                    self.net, self.values = net, values
                    return
        assert self.chain or kind == "halve", f"no {kind} fits"

    def draw(self, net, kind, patient):
        layers = net.layers or [IMAGE]
        x = layers[-1] if self.chain or self.rng.random() < 0.6 else self.pick(layers)
        match kind:
            case "conv":
                inputs = self.values[0][x].channels
                groups = self.pick([1, 1, 2, inputs]) if self.any_window else 1
                channels = groups * self.pick([1, 2] if groups > 2 else [1, 3, 6, 16, 20, 35])
                return net.conv(x, channels, self.window([1, 3, 3, 5], dilated=True), groups=groups)
            case "halve":
                return net.pool(layers[-1], self.pick(self.pools), HALVING)
            case "max" | "avg":
                window = self.window([2, 3, 5, 13]) if self.any_window else self.pick([2, 3, 5, 13])
                return net.pool(x, kind, window)
            case "add":
                shapes = self.values[0]
                alike = [name for name in layers if shapes[name].shape == shapes[x].shape]
                fresh = net.conv(x, shapes[x].channels, self.pick([1, 3]))
                return net.add(x, fresh, *[self.pick(alike)] * self.pick([0, 1]), formula=LINEAR)
            case "slice":
                count = self.values[0][x].channels
                if self.rng.random() < 0.5:
                    return net.slice(x, range(self.pick([0, 16, count // 2]), count))
                return net.slice(x, self.rng.integers(count, size=self.pick([2, 19])).tolist())
            case "attention":
                heads, together = self.pick([1, 2]), net.conv(x, 14, 1, 2)
                parts = (net.slice(together, range(*ends)) for ends in ((0, 4), (4, 8), (8, 14)))
                return net.attention(*parts, heads=heads, formula=LINEAR)
            case "upsample":
                return net.upsample(x)
            case "concat":
                others = [name for name in layers if name != x] if patient else layers
                return net.concat(x, *(self.pick(others) for _ in range(self.pick([1, 1, 2]))))

    def window(self, sizes, dilated=False):
        if not self.any_window or self.rng.random() < 0.4:
            return Window.square(self.pick(sizes), self.pick([1, 1, 1, 2]))
        return Window(self.axis(dilated), self.axis(dilated))

    def axis(self, dilated):
        size, dilation = self.pick([1, 2, 3, 4, 6]), self.pick([1, 1, 2]) if dilated else 1
        padding = (size - 1) * dilation
        before = self.pick(range(padding + 1))
        after = self.pick([padding - before, padding - before, 0])
        return Axis(size, self.pick([1, 1, 2, 3]), before, after, dilation)
