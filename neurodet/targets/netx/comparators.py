"""The integer network as stock NetX layers: the comparator form.

NetX has no neuron that resets by subtraction. But a count is the number of levels k with
`W·x + b + θ//2 >= k·θ`, so L stateless comparators and an adder compute it exactly, in one step
each. Adders also do average pools, upsampling and delays, and a max-pool ORs each level's copies.
"""

from dataclasses import dataclass, replace

import numpy as np

from neurodet.errors import NeurodetError, cannot, not_plain, unhandled
from neurodet.graph.inference import BYTE, pool_gain
from neurodet.graph.nodes import (
    IMAGE,
    PLAIN_SUM,
    Add,
    Attention,
    AvgPool,
    Concat,
    Conv,
    IntegerNode,
    MaxPool,
    Pool,
    Slice,
    Spike,
    Staircase,
    Upsample,
)
from neurodet.integer.network import Network, Neurons
from neurodet.targets.netx.layers import STATE_BITS, Role, StockLayer, depths

UNPOOL_COPIES = 4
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
    if not network.graph.is_plain:
        raise not_plain("stock NetX")
    builder = _Builder(network)
    network.graph.trace([_Piece(0, BYTE)], builder.node)
    return Form(builder.layers, (2 ** (STATE_BITS - 1) - 1) // builder.largest_sum)


def comparator_biases(neurons: Neurons, levels: int) -> np.ndarray:
    """[channels, L]: the count is at least k where `W·x` plus column k-1 is above zero."""
    threshold = neurons.threshold.astype(np.int64)[:, None]
    return neurons.bias[:, None] + threshold // 2 - np.arange(1, levels + 1) * threshold + 1


class _Builder:
    def __init__(self, network: Network) -> None:
        self.network, self.values = network, network.graph.values
        self.layers = [StockLayer("input", IMAGE, (), network.graph.input)]
        self.added: dict[int, _Piece] = {}
        self.largest_sum = 1

    def node(self, node: IntegerNode, inputs: list[list[_Piece]]) -> list[_Piece]:
        match node:
            case Conv():
                return [self._conv(node, inputs[0])]
            case Spike():
                return [self._compare(node, *inputs[0])]
            case MaxPool():
                return [self._max_pool(node, piece) for piece in inputs[0]]
            case AvgPool():
                return [self._avg_pool(node, piece) for piece in inputs[0]]
            case Upsample():
                return [self._upsample(node, piece) for piece in inputs[0]]
            case Concat():
                return [piece for pieces in inputs for piece in pieces]
            case Add() | Slice() | Attention() | Staircase():
                raise cannot("NetX", node)
            case _:
                unhandled(node, "NetX")

    def _conv(self, conv: Conv, pieces: list[_Piece]) -> _Piece:
        """A layer that only sums, which is all that a head needs."""
        pieces = [self._counts(piece) for piece in pieces]
        depth = depths(self.layers)
        latest = max(depth[piece.index] for piece in pieces)
        sources = tuple(self._delayed(p, latest - depth[p.index]).index for p in pieces)
        if len(sources) > 1:
            joined = StockLayer("concat", conv.source, sources, self.values[conv.source].shape)
            sources = (self._append(joined),)
        shape, weight = self.values[conv.name].shape, self.network.dense_weight(conv)
        layer = StockLayer("total", conv.layer, sources, shape, 1, weight, None, *_geometry(conv))
        return _Piece(self._append(layer), 0)

    def _compare(self, spike: Spike, piece: _Piece) -> _Piece:
        """Turn a conv's layer into L comparators for each of its channels."""
        sums, levels = self.layers[piece.index], spike.levels
        channels, height, width = sums.shape
        self.layers[piece.index] = replace(
            sums,
            role="compare",
            shape=(channels * levels, height, width),
            copies=levels,
            weight=np.repeat(np.asarray(sums.weight), levels, 0),
            bias=comparator_biases(self.network.neurons[spike.layer], levels)
            .ravel()
            .astype(np.int32),
        )
        return _Piece(piece.index, levels)

    def _avg_pool(self, pool: AvgPool, piece: _Piece) -> _Piece:
        shape = 1, self.layers[piece.index].copies, *pool.window.kernel
        block = np.full(shape, pool_gain(pool, self.values[pool.source]))
        return self._add(pool.name, piece, block, pool)

    def _max_pool(self, pool: MaxPool, piece: _Piece) -> _Piece:
        source, peak = self.layers[piece.index], piece.peak
        if source.role != "compare":
            block, bias = np.ones((peak, 1, 1, 1)), np.tile(-np.arange(peak), source.shape[0])
            piece = _Piece(self._grouped("compare", source.node, piece, block, bias=bias), peak)
        block = np.eye(peak)[:, :, None, None] * np.ones(pool.window.kernel)
        return _Piece(self._grouped("compare", pool.name, piece, block, pool), peak)

    def _upsample(self, node: Upsample, piece: _Piece) -> _Piece:
        source = self.layers[piece.index]
        block = np.full((UNPOOL_COPIES, source.copies, 1, 1), PLAIN_SUM)
        copies = self._add(node.name, piece, block)
        shape = (source.shape[0] // source.copies, *self.values[node.name].grid)
        spread = StockLayer("unpool", node.name, (copies.index,), shape)
        return _Piece(self._append(spread), copies.peak)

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
        shape = (len(weight), *(self.values[node].grid if pool else source.shape[1:]))
        # The four copies that an `unpool` spreads out are no node's output yet.
        copies = len(block) if role == "compare" or len(block) == 1 else 0
        geometry = _geometry(pool) if pool else (1, 0)
        return self._append(
            StockLayer(role, node, (piece.index,), shape, copies, weight, bias, *geometry, groups)
        )

    def _append(self, layer: StockLayer) -> int:
        self.layers.append(layer)
        return len(self.layers) - 1


def _geometry(node: Conv | Pool) -> tuple[int, int]:
    """The stride and the padding."""
    if not node.window.is_square:
        raise NeurodetError(
            f"NetX does not handle the window of layer {node.layer}: it is not square"
        )
    return node.window.rows.stride, node.window.rows.before
