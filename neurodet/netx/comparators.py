"""The integer network as stock NetX layers: the comparator form.

NetX has no neuron that resets by subtraction. But a count is the number of levels k with
`W·x + b + θ//2 >= k·θ`, so L stateless comparators and an adder compute it exactly, in one step
each. Adders also do average pools, upsampling and delays, and a max-pool ORs each level's copies.
"""

from dataclasses import dataclass

import numpy as np

from neurodet.graph.network import PLAIN_SUM, Network, comparator_biases
from neurodet.graph.nodes import IMAGE, Concat, Conv, Node, Pool
from neurodet.netx.layers import STATE_BITS, Role, StockLayer, depths

MOST_GROUPS = 64
"""Lava keeps the number of groups in an int8."""


@dataclass(frozen=True)
class Form:
    layers: list[StockLayer]
    step_limit: int
    """After this many steps an adder's sum might overflow, so the network has to restart."""


@dataclass(frozen=True)
class _Piece:
    """Some of a node's channels: the layer that holds them, and their largest value."""

    index: int
    peak: int


def comparator_form(network: Network) -> Form:
    builder = _Builder(network)
    network.graph.trace([_Piece(0, 255)], builder.node)
    return Form(builder.layers, (2 ** (STATE_BITS - 1) - 1) // builder.largest_sum)


class _Builder:
    def __init__(self, network: Network) -> None:
        self.network, size = network, network.blueprint.size
        self.shapes = network.graph.shapes(size, size)
        self.layers = [StockLayer("input", IMAGE, (), self.shapes[IMAGE])]
        self.added: dict[int, _Piece] = {}
        self.largest_sum = 1

    def node(self, node: Node, inputs: list[list[_Piece]]) -> list[_Piece]:
        if isinstance(node, Concat):
            return [piece for pieces in inputs for piece in pieces]
        if isinstance(node, Conv):
            return [self._conv(node, inputs[0])]
        make = self._pool if isinstance(node, Pool) else self._upsample
        return [make(node, piece) for piece in inputs[0]]  # type: ignore[arg-type]

    def _conv(self, conv: Conv, pieces: list[_Piece]) -> _Piece:
        pieces = [self._counts(piece) for piece in pieces]
        depth = depths(self.layers)
        latest = max(depth[piece.index] for piece in pieces)
        sources = tuple(self._delayed(p, latest - depth[p.index]).index for p in pieces)
        if len(sources) > 1:
            joined = StockLayer("concat", conv.sources[0], sources, self.shapes[conv.sources[0]])
            sources = (self._append(joined),)
        (channels, h, w), weight, bias = self.shapes[conv.name], self.network.weight(conv), None
        copies = 1 if conv.is_head else self.network.levels
        if layer := self.network.neurons.get(conv.name):
            bias = comparator_biases(layer.bias, layer.threshold, copies).ravel().astype(np.int32)
        role: Role = "total" if conv.is_head else "compare"
        shape, weight = (channels * copies, h, w), weight.repeat(copies, 0)
        made = StockLayer(
            role, conv.name, sources, shape, copies, weight, bias, conv.stride, conv.padding
        )
        return _Piece(self._append(made), copies)

    def _pool(self, pool: Pool, piece: _Piece) -> _Piece:
        source, window = self.layers[piece.index], np.ones((pool.kernel, pool.kernel), int)
        if pool.kind == "avg":
            gain = self.network.gains[pool.name]
            return self._add(
                pool.name, piece, np.full((1, source.copies, 1, 1), gain) * window, pool
            )
        if source.role != "compare":
            bias = np.tile(-np.arange(piece.peak), source.shape[0])
            levels = np.ones((piece.peak, 1, 1, 1))
            piece = _Piece(
                self._grouped("compare", source.node, piece, levels, bias=bias), piece.peak
            )
        block = np.eye(piece.peak)[:, :, None, None] * window
        return _Piece(self._grouped("compare", pool.name, piece, block, pool), piece.peak)

    def _upsample(self, node: Node, piece: _Piece) -> _Piece:
        source = self.layers[piece.index]
        four = self._add(node.name, piece, np.full((4, source.copies, 1, 1), PLAIN_SUM))
        shape = (source.shape[0] // source.copies, *self.shapes[node.name][1:])
        return _Piece(
            self._append(StockLayer("unpool", node.name, (four.index,), shape)), four.peak
        )

    def _counts(self, piece: _Piece) -> _Piece:
        return self._delayed(piece, int(self.layers[piece.index].copies > 1))

    def _delayed(self, piece: _Piece, steps: int) -> _Piece:
        for _ in range(steps):
            if piece.index not in self.added:
                source = self.layers[piece.index]
                block = np.full((1, source.copies, 1, 1), PLAIN_SUM)
                self.added[piece.index] = self._add(source.node, piece, block)
            piece = self.added[piece.index]
        return piece

    def _add(self, node: str, piece: _Piece, block: np.ndarray, pool: Pool | None = None) -> _Piece:
        largest = int(block[0, 0].sum()) * piece.peak
        self.largest_sum = max(self.largest_sum, largest)
        return _Piece(self._grouped("add", node, piece, block, pool), largest // PLAIN_SUM)

    def _grouped(
        self,
        role: Role,
        node: str,
        piece: _Piece,
        block: np.ndarray,
        pool: Pool | None = None,
        bias: np.ndarray | None = None,
    ) -> int:
        """A layer that applies `block`, [out, in, k, k], to each channel's copies on their own."""
        source = self.layers[piece.index]
        channels = source.shape[0] // source.copies
        groups = max(n for n in range(1, MOST_GROUPS + 1) if channels % n == 0)
        diagonal = np.eye(channels // groups, dtype=np.int8)[:, :, None, None]
        weight = np.tile(np.kron(diagonal, block.astype(np.int8)), (groups, 1, 1, 1))
        shape = (len(weight), *self.shapes[node][1:]) if pool else (len(weight), *source.shape[1:])
        # The four copies that an `unpool` spreads out are no node's output yet.
        copies = len(block) if role == "compare" or len(block) == 1 else 0
        geometry = (pool.stride, pool.padding) if pool else (1, 0)
        return self._append(
            StockLayer(role, node, (piece.index,), shape, copies, weight, bias, *geometry, groups)
        )

    def _append(self, layer: StockLayer) -> int:
        self.layers.append(layer)
        return len(self.layers) - 1
