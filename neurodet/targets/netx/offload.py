"""Leaving a network's first layers, which have the most neurons, to the host."""

from dataclasses import replace

from neurodet.errors import NeurodetError
from neurodet.targets.netx.layers import StockLayer


def cuts(layers: list[StockLayer]) -> list[int]:
    """The layers whose counts are all that the later ones need, starting with the input."""
    found, earliest = [], len(layers)
    for i in reversed(range(len(layers) - 1)):
        earliest = min(earliest, *layers[i + 1].sources)
        feeds_conv = layers[i + 1].groups == 1 and layers[i + 1].role in ("compare", "total")
        heads_after = all(layer.role != "total" for layer in layers[: i + 1])
        if earliest >= i and layers[i].copies == 1 and feeds_conv and heads_after:
            found.append(i)
    return found[::-1]


def offloaded(layers: list[StockLayer], count: int) -> list[StockLayer]:
    """The layers without the first `count` stages. The input is then the last stage's counts."""
    places = cuts(layers)
    if not 0 <= count < len(places):
        raise NeurodetError(f"the host can take 0 to {len(places) - 1} layers here, not {count}")
    cut = places[count]
    rest = [replace(old, sources=tuple(i - cut for i in old.sources)) for old in layers[cut + 1 :]]
    return [StockLayer("input", layers[cut].node, (), layers[cut].shape), *rest]
