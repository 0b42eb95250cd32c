"""Matrix products for few rows and narrow matrices, where a BLAS call costs more than its work.

Results are whole vectors wide. The depth of a product is exact, so padding never enters a sum.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, int64, types

from lightning_modules.scan.cpu.buffers import aligned
from lightning_modules.scan.cpu.jit import array, inlined, kernel, routine
from lightning_modules.scan.cpu.target import LANES, TILE_ROWS, TILE_VECTORS, padded
from lightning_modules.scan.cpu.tiles import tile, transpose
from lightning_modules.scan.cpu.vectors import (
    as_integers,
    floats,
    floats_at,
    instruction,
    load,
    pointer,
    shift,
    splat,
    store,
)
from lightning_modules.settings import MAX_WIDTH

# A factor is described to kernels by these many integers: the routine that multiplies by it, its
# address, its rows, its columns in vectors, and its row stride (0: it is packed in panels).
ENTRY = 5
_ROUTINE = (floats, int64, int64, int64, int64, floats, int64, int64, floats, int64, floats, int64)
_MATRIX = array(float32, 2)
# A `base` for any product whose result is no wider than a layer.
ZEROS = aligned(MAX_WIDTH)[None]
_ROW_BLOCK = 12 * TILE_ROWS  # rows of the left factor that stay in cache while panels pass
_FRAME_BLOCK = 128  # frames of a panel that stay in cache while a weight gradient is summed
_COPIED_WIDTH = 128
_SPARSE_DENSITY = 0.2


@inlined
def _panel(vectors_left: int) -> int:
    """The width of the next panel of columns. Two even panels beat a full one and a sliver."""
    if TILE_VECTORS > 2 and vectors_left == TILE_VECTORS + 1:
        return vectors_left // 2
    return min(vectors_left, TILE_VECTORS)


@routine(*_ROUTINE)
def _dense(
    b: Any, depth: int, vectors: int, b_row: int,
    rows: int, a: Any, a_row: int, a_column: int,
    c: Any, c_row: int, base: Any, base_row: int,
) -> None:  # fmt: skip
    """c = base + a @ b"""
    for block in range(0, rows, _ROW_BLOCK):
        end = min(rows, block + _ROW_BLOCK)
        done = 0
        while done < vectors:
            width, column = _panel(vectors - done), done * LANES
            panel = shift(b, column if b_row else column * depth)
            for row in range(block, end, TILE_ROWS):
                tile(
                    min(TILE_ROWS, end - row), width, depth,
                    shift(a, row * a_row), a_row, a_column,
                    panel, b_row if b_row else width * LANES,
                    shift(c, row * c_row + column), c_row,
                    shift(base, row * base_row + column), base_row,
                )  # fmt: skip
            done += width


@routine(*_ROUTINE)
def _sparse(
    b: Any, depth: int, vectors: int, count: int,
    rows: int, a: Any, a_row: int, a_column: int,
    c: Any, c_row: int, base: Any, base_row: int,
) -> None:  # fmt: skip
    """c = a @ b with the rows of `a` across the lanes. See `Factors.recurrent` for b's layout."""
    room = np.empty((depth + 3 * LANES) * LANES, np.float32)
    sums = shift(pointer(room), -(room.ctypes.data // 4) % LANES)
    units = shift(sums, LANES * LANES)
    for row in range(0, rows, LANES):
        height = min(LANES, rows - row)
        for unit in range(0, depth, LANES):
            source = shift(a, row * a_row + unit)
            transpose(source, a_row, height, shift(units, unit * LANES), LANES, LANES)
        entry = b
        for column in range(0, vectors * LANES, LANES):
            for lane in range(0, LANES, 4):
                w = x = y = z = splat(0.0)
                for _ in range(count):
                    sources = as_integers(entry)
                    w = w + load(units, sources[0]) * entry[4]
                    x = x + load(units, sources[1]) * entry[5]
                    y = y + load(units, sources[2]) * entry[6]
                    z = z + load(units, sources[3]) * entry[7]
                    entry = shift(entry, 8)
                store(sums, lane * LANES, w)
                store(sums, (lane + 1) * LANES, x)
                store(sums, (lane + 2) * LANES, y)
                store(sums, (lane + 3) * LANES, z)
            transpose(sums, LANES, LANES, shift(c, row * c_row + column), c_row, height)


@instruction(types.none)
def _call(
    builder: Any, address: Any,
    b: Any, depth: int, vectors: int, b_row: int,
    rows: int, a: Any, a_row: int, a_column: int,
    c: Any, c_row: int, base: Any, base_row: int,
) -> None:  # fmt: skip
    values: list[Any] = [
        b,
        depth,
        vectors,
        b_row,
        rows,
        a,
        a_row,
        a_column,
        c,
        c_row,
        base,
        base_row,
    ]
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(address, kind.as_pointer()), values)


@inlined
def product(
    entry: Any, rows: int, a: Any, a_row: int, c: Any, c_row: int, base: Any, base_row: int
) -> None:
    b = floats_at(entry[1])
    _call(entry[0], b, entry[2], entry[3], entry[4], rows, a, a_row, 1, c, c_row, base, base_row)


@kernel(array(int64, 1), _MATRIX, _MATRIX, _MATRIX)
def multiply(factor: np.ndarray, a: np.ndarray, base: np.ndarray, out: np.ndarray) -> None:
    """out = base + a @ factor. A `base` of one row serves every row."""
    base_row = base.strides[0] // 4 if len(base) > 1 else 0
    a_row, out_row = a.strides[0] // 4, out.strides[0] // 4
    product(
        pointer(factor), len(a), pointer(a), a_row, pointer(out), out_row, pointer(base), base_row
    )


@inlined
def _copy(source: Any, source_row: int, rows: int, columns: int, out: Any, out_row: int) -> None:
    for row in range(rows):
        for j in range(0, columns, LANES):
            store(out, row * out_row + j, load(source, row * source_row + j))


@kernel(int64, _MATRIX, _MATRIX, _MATRIX)
def _add_outer(dense: int, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    left_row, right_row, out_row = left.strides[0] // 4, right.strides[0] // 4, out.strides[0] // 4
    c, (rows, columns) = pointer(out), out.shape
    # Tiles would meet wide operands a cache line at a time. A copy streams them in.
    copied = min(rows, columns) >= _COPIED_WIDTH
    a_row, b_row = ((rows + LANES - 1) // LANES | 1) * LANES, columns | LANES
    room = np.empty(_FRAME_BLOCK * (a_row + b_row) * copied + LANES, np.float32)
    for frame in range(0, len(right), _FRAME_BLOCK):
        frames = min(_FRAME_BLOCK, len(right) - frame)
        a, b = shift(pointer(left), frame * left_row), shift(pointer(right), frame * right_row)
        if copied:
            own_a = shift(pointer(room), -(room.ctypes.data // 4) % LANES)
            own_b = shift(own_a, frames * a_row)
            _copy(a, left_row, frames, rows, own_a, a_row)
            _copy(b, right_row, frames, columns, own_b, b_row)
            a, b = own_a, own_b
        else:
            a_row, b_row = left_row, right_row
        _call(dense, b, frames, columns // LANES, b_row, rows, a, 1, a_row, c, out_row, c, out_row)


_DENSE = _dense.address
_ONES = np.broadcast_to(np.float32(1), (2, 1))


def add_outer(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out += left.T @ right, over the leading columns of each that `out` has room for."""
    _add_outer(_DENSE, left, right, out)


def add_column_sums(rows: np.ndarray, out: np.ndarray) -> None:
    _add_outer(_DENSE, _ONES, rows, out)


@kernel(array(int64, 2))
def _pack(jobs: np.ndarray) -> None:
    """Lays factors out panel by panel, in the order in which a product reads them."""
    for job in range(len(jobs)):
        source, stride, out = floats_at(jobs[job, 0]), jobs[job, 1], floats_at(jobs[job, 2])
        depth, columns, transposed = jobs[job, 3], jobs[job, 4], jobs[job, 5]
        column = 0
        while column < columns:
            width = _panel((columns - column + LANES - 1) // LANES) * LANES
            panel = shift(out, column * depth)
            if transposed:
                for j in range(0, width, LANES):
                    for k in range(0, depth, LANES):
                        block = shift(source, (column + j) * stride + k)
                        into = shift(panel, k * width + j)
                        transpose(block, stride, columns - column - j, into, width, depth - k)
            else:
                for k in range(depth):
                    for j in range(0, width, LANES):
                        store(panel, k * width + j, load(source, k * stride + column + j))
            column += width


class Factors:
    """The right-hand sides of a net's products, in the form that kernels read fastest."""

    def __init__(self) -> None:
        self._kept: list[np.ndarray] = []  # kernels hold only their addresses
        self._jobs = np.zeros((0, 6), np.int64)

    def in_place(self, weights: np.ndarray) -> np.ndarray:
        self._kept.append(weights)
        shape = len(weights), weights.shape[1] // LANES, weights.strides[0] // 4
        return np.array([_DENSE, weights.ctypes.data, *shape])

    def dense(
        self, weights: np.ndarray, columns: int, *, transposed: bool, learned: bool
    ) -> np.ndarray:
        """For the first `columns` of padded `weights`. Learned ones are followed by `refresh`."""
        depth, columns = (columns, len(weights)) if transposed else (len(weights), columns)
        stride, vectors = weights.strides[0] // 4, padded(columns) // LANES
        if not transposed and stride <= 8 * LANES:  # rows this short are as good as panels
            return self.in_place(weights)
        panels = aligned(depth * padded(columns))
        self._kept += [weights, panels]
        job = np.array(
            [[weights.ctypes.data, stride, panels.ctypes.data, depth, columns, transposed]]
        )
        _pack(job)
        if learned:
            self._jobs = np.concatenate([self._jobs, job])
        return np.array([_DENSE, panels.ctypes.data, depth, vectors, 0])

    def recurrent(self, weights: np.ndarray, *, transposed: bool, learned: bool) -> np.ndarray:
        """A square matrix. A frozen one that is mostly zeros is multiplied as sparse."""
        size = len(weights)
        targets = weights[:, :size] if transposed else weights[:, :size].T
        count = 0 if learned else np.count_nonzero(targets, axis=1).max()
        if not 0 < count <= _SPARSE_DENSITY * size:
            return self.dense(weights, size, transposed=transposed, learned=learned)
        # [column / 4, count, (offset of a source unit, weight), column % 4]
        sources = np.argsort(targets == 0, axis=1, kind="stable")[:, :count]
        entries = np.zeros((padded(size), count, 2), np.float32)
        entries[:size, :, 0] = (sources * LANES).astype(np.int32).view(np.float32)
        entries[:size, :, 1] = np.take_along_axis(targets, sources, 1)
        layout = entries.reshape(-1, 4, count, 2).transpose(0, 2, 3, 1).copy()
        self._kept.append(layout)
        return np.array([_sparse.address, layout.ctypes.data, size, padded(size) // LANES, count])

    def refresh(self, share: int = 0, shares: int = 1) -> None:
        _pack(self._jobs[share::shares])
