"""Tiles: a numba type whose values live in vector registers.

A tile holds an int32 for each of `PIXELS` pixels and one or two blocks of 16 channels. In memory,
the 16 channels of pixel p in block b start at `base + places[p] + b·stride`. Numba's own loops
cannot reach the CPU's int8 dot product, so these few operations are written as LLVM instructions.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from neurodet.backends.native.isa import ISA, ISAS
from neurodet.integer.network import TABLE_SIZE

TARGET = ISA or ISAS[-1]
PIXELS, BLOCKS, BLOCK = TARGET.pixels, TARGET.blocks, 16
INT = ir.IntType(32)
VECTOR = ir.VectorType(INT, BLOCK)
BYTES = ir.VectorType(ir.IntType(8), BLOCK)
WORDS = ir.VectorType(ir.IntType(16), 16)

Code = tuple[Any, Callable[..., Any]]
"""What an intrinsic returns: its signature, and a function that emits its instructions."""


class Tile(types.Type):
    def __init__(self, blocks: int) -> None:
        self.cells = [(pixel, block) for pixel in range(PIXELS) for block in range(blocks)]
        super().__init__(f"Tile{blocks}")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(VECTOR, len(tile.cells)))


@intrinsic(prefer_literal=True)
def zeros(typing: Any, blocks: Any) -> Code:
    tile = Tile(blocks.literal_value)
    return tile(blocks), lambda context, *_: context.get_constant_null(tile)


@intrinsic
def places_at(typing: Any, table: Any, start: Any, tile: Any) -> Code:
    """A tile's `PIXELS` entries of `table[start:]`, as a tuple."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        index = builder.add(values[1], builder.mul(values[2], cgutils.intp_t(PIXELS)))
        first = builder.gep(_data(context, builder, table, values[0]), [index])
        entries = (builder.load(builder.gep(first, [INT(p)])) for p in range(PIXELS))
        return cgutils.pack_array(builder, [builder.sext(e, cgutils.intp_t) for e in entries])

    return types.UniTuple(types.intp, PIXELS)(table, types.intp, types.intp), emit


@intrinsic
def load(typing: Any, like: Any, array: Any, base: Any, places: Any, stride: Any) -> Code:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cells = _cells(context, builder, like, array, *values[1:])
        return cgutils.pack_array(
            builder, [builder.zext(builder.load(cell, align=1), VECTOR) for cell in cells]
        )

    return like(like, array, types.intp, places, types.intp), emit


@intrinsic
def store(typing: Any, tile: Any, array: Any, base: Any, places: Any, stride: Any) -> Code:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cells = _cells(context, builder, tile, array, *values[1:])
        for vector, cell in zip(cgutils.unpack_tuple(builder, values[0]), cells, strict=True):
            builder.store(builder.trunc(vector, cell.type.pointee), cell, align=1)

    return types.void(tile, array, types.intp, places, types.intp), emit


def _dot_product(lanewise: bool) -> Any:
    """Define a sum over taps of each lane's 4 int8 weights times 4 bytes at its place plus the tap.

    The lanes share those bytes, or else each has one byte of its own and each block its own taps.
    `taps` is the index and count of their offsets in `table`, which also holds the `weights` as
    [block, tap, 16]; and then how many of them AVX2 can add up within 16 bits.
    """

    @intrinsic
    def product(
        typing: Any,
        like: Any,
        table: Any,
        taps: Any,
        weights: Any,
        array: Any,
        base: Any,
        places: Any,
    ) -> Code:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            _, constants, span, first_weight, inputs, start, pixels = values
            first_tap, count, burst = cgutils.unpack_tuple(builder, span)
            intp, data = cgutils.intp_t, _data(context, builder, table, constants)
            cells = _cells(context, builder, like, array, inputs, start, pixels, intp(0))

            def add_tap(tap: Any, sums: list[Any]) -> Iterator[Any]:
                for total, cell, (_, block) in zip(sums, cells, like.cells, strict=True):
                    number = builder.add(builder.mul(count, intp(block)), tap)
                    entry = builder.add(first_tap, number if lanewise else tap)
                    offset = builder.load(builder.gep(data, [entry]))
                    byte = builder.gep(builder.bitcast(cell, cgutils.voidptr_t), [offset])
                    if lanewise:
                        quads = builder.zext(_read(builder, byte, BYTES), VECTOR)
                    else:
                        quads = _splat(builder, _read(builder, byte, INT))
                    index = builder.add(first_weight, builder.mul(number, intp(BLOCK)))
                    row = _read(builder, builder.gep(data, [index]), VECTOR)
                    yield _products(builder, total, quads, row)

            def add_burst(tap: Any, sums: list[Any]) -> Iterator[Any]:
                stop = builder.add(tap, burst)
                stop = builder.select(builder.icmp_signed("<", stop, count), stop, count)
                words = _fold(builder, like, add_tap, tap, stop, intp(1))
                for total, pairs in zip(sums, cgutils.unpack_tuple(builder, words), strict=True):
                    yield builder.add(total, _halves(builder, _widened, pairs))

            add, step = (add_tap, intp(1)) if TARGET.vnni else (add_burst, burst)
            return _fold(builder, like, add, intp(0), count, step)

        triple = types.UniTuple(types.intp, 3)
        return like(like, table, triple, types.intp, array, types.intp, places), emit

    return product


dot, lanewise_dot = _dot_product(lanewise=False), _dot_product(lanewise=True)


@intrinsic
def look_up(typing: Any, tile: Any, array: Any, start: Any) -> Code:
    """For each lane, the byte at its value in its channel's row. Rows start at `array[start]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(_data(context, builder, array, values[1]), [values[2]])
        first, found = builder.bitcast(first, cgutils.voidptr_t), []
        for places, (_, block) in zip(
            cgutils.unpack_tuple(builder, values[0]), tile.cells, strict=True
        ):
            row = BYTES(None)
            for lane in range(BLOCK):
                place = builder.zext(builder.extract_element(places, INT(lane)), cgutils.intp_t)
                index = builder.add(place, cgutils.intp_t((block * BLOCK + lane) * TABLE_SIZE))
                row = builder.insert_element(
                    row, builder.load(builder.gep(first, [index])), INT(lane)
                )
            found.append(builder.zext(row, VECTOR))
        return cgutils.pack_array(builder, found)

    return tile(tile, array, types.intp), emit


@intrinsic
def fetch_add(typing: Any, array: Any, index: Any, amount: Any) -> Code:
    """Add to an element atomically, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = builder.gep(_data(context, builder, array, values[0]), [values[1]])
        return builder.atomic_rmw("add", element, values[2], "seq_cst")

    return array.dtype(array, types.intp, array.dtype), emit


def _lanewise(function: Callable[..., Any], apply: Callable[[Any, Any, Any], Any]) -> None:
    """Define `function(tile, tile or integer)`."""

    @intrinsic
    def operation(typing: Any, left: Any, right: Any) -> Code:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lefts = cgutils.unpack_tuple(builder, values[0])
            if right == left:
                rights = cgutils.unpack_tuple(builder, values[1])
            else:
                rights = [_splat(builder, values[1])] * len(lefts)
            pairs = zip(lefts, rights, strict=True)
            return cgutils.pack_array(builder, [apply(builder, a, b) for a, b in pairs])

        return left(left, left if right == left else types.int32), emit

    @overload(function, jit_options={"forceinline": True})
    def _(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return operation(left, right)

        return implementation if isinstance(left, Tile) else None


def _quotient(builder: Any, dividend: Any, divisor: Any) -> Any:
    # (n + 1/2)/θ is at least 1/(2θ) from a whole number, far more than float32's error here.
    floats = ir.VectorType(ir.FloatType(), BLOCK)
    reciprocal = builder.fdiv(floats([1.0] * BLOCK), builder.sitofp(divisor, floats))
    centred = builder.fadd(builder.sitofp(dividend, floats), floats([0.5] * BLOCK))
    return builder.fptosi(builder.fmul(centred, reciprocal), VECTOR)


def larger(left: Any, right: Any) -> Any: ...
def smaller(left: Any, right: Any) -> Any: ...


_lanewise(operator.add, ir.IRBuilder.add)
_lanewise(operator.sub, ir.IRBuilder.sub)
_lanewise(operator.mul, ir.IRBuilder.mul)
_lanewise(operator.rshift, ir.IRBuilder.ashr)
_lanewise(operator.floordiv, _quotient)  # exact from 0 to 2^21
_lanewise(operator.ge, lambda builder, a, b: builder.zext(builder.icmp_signed(">=", a, b), VECTOR))
_lanewise(larger, lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))
_lanewise(smaller, lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))


def _fold(builder: Any, tile: Tile, add: Callable[..., Iterator[Any]], *limits: Any) -> Any:
    """Start from zeros, and apply `add(i, sums)` for each i in `range(*limits)`."""
    nothing = ir.ArrayType(VECTOR, len(tile.cells))(None)
    total = cgutils.alloca_once(builder, nothing.type)
    builder.store(nothing, total)
    with cgutils.for_range_slice(builder, *limits) as (index, _):
        sums = list(add(index, cgutils.unpack_tuple(builder, builder.load(total))))
        builder.store(cgutils.pack_array(builder, sums), total)
        latch = builder.block
    # Unrolled, the loop would need more registers than there are.
    hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = builder.module.add_metadata([hint, f"loop {len(builder.module.metadata)}"])
    loop.operands = (loop, hint)  # LLVM knows a loop's metadata by its reference to itself
    latch.terminator.set_metadata("llvm.loop", loop)
    return builder.load(total)


def _products(builder: Any, total: Any, quads: Any, weights: Any) -> Any:
    """Add each lane's four products: with VNNI to its int32, and else in pairs to its two int16."""

    def vnni(builder: Any, *operands: Any) -> Any:
        return _call(builder, f"avx512.vpdpbusd.{32 * TARGET.lanes}", operands[0].type, *operands)

    def avx2(builder: Any, sums: Any, *factors: Any) -> Any:
        octets = (builder.bitcast(factor, ir.VectorType(ir.IntType(8), 32)) for factor in factors)
        pairs = _call(builder, "avx2.pmadd.ub.sw", WORDS, *octets)
        return builder.bitcast(builder.add(builder.bitcast(sums, WORDS), pairs), sums.type)

    if TARGET.lanes == BLOCK:
        return vnni(builder, total, quads, weights)
    return _halves(builder, vnni if TARGET.vnni else avx2, total, quads, weights)


def _widened(builder: Any, pairs: Any) -> Any:
    return _call(
        builder, "avx2.pmadd.wd", pairs.type, builder.bitcast(pairs, WORDS), WORDS([1] * 16)
    )


def _halves(builder: Any, apply: Callable[..., Any], *vectors: Any) -> Any:
    """Apply a 256-bit operation to each half of some vectors."""
    low, high = (
        apply(builder, *(_shuffle(builder, vector, vector, lanes) for vector in vectors))
        for lanes in (range(8), range(8, 16))
    )
    return _shuffle(builder, low, high, range(BLOCK))


def _read(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}")
    return builder.call(function, operands)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(list(lanes)))


def _splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(VECTOR(None), value, INT(0))
    return _shuffle(builder, one, one, [0] * BLOCK)


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _cells(
    context: Any, builder: Any, tile: Tile, kind: Any, array: Any, base: Any, places: Any, step: Any
) -> list[Any]:
    """A pointer to the 16 elements of each of a tile's cells."""
    data, offsets = _data(context, builder, kind, array), cgutils.unpack_tuple(builder, places)
    vector = ir.VectorType(context.get_data_type(kind.dtype), BLOCK).as_pointer()
    cells = []
    for pixel, block in tile.cells:
        start = builder.add(base, builder.mul(step, cgutils.intp_t(block)))
        element = builder.gep(builder.gep(data, [offsets[pixel]]), [start])
        cells.append(builder.bitcast(element, vector))
    return cells
