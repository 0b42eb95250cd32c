"""The two blocks of a product that must stay in registers: a tile, and a transposition."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lightning_modules.scan.cpu.target import LANES, TILE_ROWS, TILE_VECTORS
from lightning_modules.scan.cpu.vectors import (
    FLOATS,
    INT64,
    INTS,
    broadcast,
    call_llvm,
    instruction,
    vector_at,
)

# Multiply-adds in flight that it takes to keep both of a core's units busy.
_CHAINS = 8


@instruction(types.none)
def tile(
    builder: Any,
    rows: Any,
    vectors: Any,
    depth: Any,
    a: Any,
    a_row: Any,
    a_column: Any,
    b: Any,
    b_row: Any,
    c: Any,
    c_row: Any,
    base: Any,
    base_row: Any,
) -> None:
    """c = base + a @ b, for up to TILE_ROWS x TILE_VECTORS. Strides are in floats."""

    def at(row: Any, stride: Any, vector: int) -> Any:
        return builder.add(builder.mul(row, stride), INT64(vector * LANES))

    def emit(height: int, width: int) -> None:
        cells = [(i, j) for i in range(height) for j in range(width)]
        # A small tile splits its depth among several sums, to hide the latency of each.
        ways = min(4, -(-_CHAINS // (len(cells) * (3 // TILE_VECTORS))))
        zeros = ir.Constant(FLOATS, None)
        sums = [
            {ij: cgutils.alloca_once_value(builder, zeros) for ij in cells} for _ in range(ways)
        ]
        starts = [builder.gep(a, [builder.mul(INT64(i), a_row)]) for i in range(height)]

        def accumulate(k: Any, into: dict) -> None:
            right = [
                builder.load(vector_at(builder, b, at(k, b_row, j)), align=4) for j in range(width)
            ]
            for i, start in enumerate(starts):
                left = broadcast(
                    builder, builder.load(builder.gep(start, [builder.mul(k, a_column)]))
                )
                for j in range(width):
                    terms = left, right[j], builder.load(into[i, j])
                    builder.store(
                        call_llvm(builder, f"fmuladd.v{LANES}f32", FLOATS, *terms), into[i, j]
                    )

        rounds = builder.udiv(depth, INT64(ways))
        with cgutils.for_range(builder, rounds) as loop:
            for way, into in enumerate(sums):
                accumulate(builder.add(builder.mul(loop.index, INT64(ways)), INT64(way)), into)
        if ways > 1:
            with cgutils.for_range(builder, depth, start=builder.mul(rounds, INT64(ways))) as loop:
                accumulate(loop.index, sums[0])
        for i, j in cells:
            result = builder.load(vector_at(builder, base, at(INT64(i), base_row, j)), align=4)
            for into in sums:
                result = builder.fadd(result, builder.load(into[i, j]))
            builder.store(result, vector_at(builder, c, at(INT64(i), c_row, j)), align=4)

    done = builder.append_basic_block()
    shapes = builder.switch(builder.add(builder.mul(rows, INT64(TILE_VECTORS)), vectors), done)
    for height in range(1, TILE_ROWS + 1):
        for width in range(1, TILE_VECTORS + 1):
            block = builder.append_basic_block()
            shapes.add_case(INT64(height * TILE_VECTORS + width), block)
            builder.position_at_end(block)
            emit(height, width)
            builder.branch(done)
    builder.position_at_end(done)


@instruction(types.none)
def transpose(
    builder: Any, source: Any, source_row: Any, rows: Any, out: Any, out_row: Any, columns: Any
) -> None:
    """Up to LANES rows of LANES floats. Only `rows` rows are read, and `columns` rows written."""

    def row_of(pointer: Any, stride: Any, row: int, count: Any) -> Any:
        # Rows past the end fall on the last one. Writes go downwards, so its own comes last.
        real = builder.icmp_signed("<", INT64(row), count)
        clamped = builder.select(real, INT64(row), builder.sub(count, INT64(1)))
        return vector_at(builder, pointer, builder.mul(clamped, stride))

    block = [builder.load(row_of(source, source_row, row, rows), align=4) for row in range(LANES)]
    half = LANES // 2
    low, high = (
        ir.Constant(INTS, [start + lane // 2 + lane % 2 * LANES for lane in range(LANES)])
        for start in (0, half)
    )
    for _ in range(half.bit_length()):  # each riffle rotates the bits of (row, column) by one
        pairs = zip(block[:half], block[half:], strict=True)
        block = [builder.shuffle_vector(*pair, order) for pair in pairs for order in (low, high)]
    for row in reversed(range(LANES)):
        builder.store(block[row], row_of(out, out_row, row, columns), align=4)
