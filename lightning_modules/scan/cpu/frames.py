"""Kernels that bring a window's frames into rows, and through a sparse input layer."""

from typing import Any

import numpy as np
from numba import float32, float64, int32, int64, uint8

from lightning_modules.scan.cpu.jit import array, inlined, kernel
from lightning_modules.scan.cpu.target import LANES
from lightning_modules.scan.cpu.vectors import (
    load,
    load_within,
    lowest_bit,
    nonzero_lanes,
    pointer,
    shift,
    splat,
    store,
    uniform,
    where,
)

_MATRIX, _PLACES = array(float32, 2), array(int64, 2)


@inlined
def row_of(matrix: np.ndarray, row: int) -> Any:
    return shift(pointer(matrix), row * (matrix.strides[0] // matrix.itemsize))


def _expand(frames: np.ndarray, places: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    for row in range(places.shape[1]):
        frame, up = places[0, row], shifts[places[1, row]]
        source, into = row_of(frames, frame), row_of(out, row)
        width = frames.shape[1] if frame >= 0 else 0
        for j in range(0, frames.shape[1], LANES):
            store(into, j, load_within(source, j - up, width))


def _one_hot(symbols: np.ndarray, places: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    for row in range(places.shape[1]):
        into = row_of(out, row)
        for j in range(0, out.shape[1], LANES):
            store(into, j, splat(0.0))
        if places[0, row] >= 0 and 0 <= symbols[places[0, row]] < out.shape[1]:
            into[symbols[places[0, row]]] = 1


_EXPANDERS = {
    np.dtype(frames.dtype.name): kernel(frames, _PLACES, array(int64, 1), _MATRIX)(function)
    for frames, function in [
        (array(uint8, 2), _expand),
        (array(float32, 2), _expand),
        (array(int32, 1), _one_hot),
    ]
}


def expand(frames: np.ndarray, places: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    """Dense rows of the frames that `places` names: a window's `inputs` or `targets`."""
    _EXPANDERS[frames.dtype](frames, places, shifts, out)


@kernel(_MATRIX, int64, float64, int64, _MATRIX)
def drop_out(rows: np.ndarray, width: int, rate: float, key: int, out: np.ndarray) -> None:
    """The same key drops the same entries, which is how the backward pass finds them."""
    position = 0
    for row in range(len(rows)):
        source, into = row_of(rows, row), row_of(out, row)
        for j in range(0, width, LANES):
            factor = where(uniform(key, position) < rate, 0.0, 1 / (1 - rate))
            store(into, j, load(source, j) * factor)
            position += LANES


@kernel(_MATRIX, int64)
def column_sum(rows: np.ndarray, column: int) -> float:
    """In float64. NumPy takes longer to set this up than a short piece's head takes to run."""
    result = 0.0
    for row in range(len(rows)):
        result += rows[row, column]
    return result


@inlined
def _find_nonzero(row: Any, width: int, found: Any) -> int:
    count = 0
    for start in range(0, width, 64):
        bits = 0
        for j in range(start, min(width, start + 64), LANES):
            bits |= nonzero_lanes(load(row, j)) << (j - start)
        while bits:
            found[count] = start + lowest_bit(bits)
            count += found[count] < width
            bits &= bits - 1
    return count


@inlined
def _found(source: Any, weight: np.ndarray, found: Any, i: int, count: int) -> tuple[Any, Any]:
    """The i-th input that is on, and its row of weights. Past the last, zero and the first row."""
    column = found[i] * (i < count)
    return splat(source[column] * np.float32(i < count)), row_of(weight, column)


@kernel(_MATRIX, _MATRIX, _MATRIX, _MATRIX)
def gather(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """out = bias + inputs @ weight, reading only the weights of inputs that are on."""
    room = np.zeros(len(weight) + 4, np.int64)
    found = pointer(room)
    for row in range(len(inputs)):
        source, into, before = row_of(inputs, row), row_of(out, row), pointer(bias)
        count = _find_nonzero(source, len(weight), found)
        # Four at a time, with idle ones at zero: a loop whose length varies is mispredicted.
        for i in range(0, max(count, 1), 4):
            a, weights_a = _found(source, weight, found, i, count)
            b, weights_b = _found(source, weight, found, i + 1, count)
            c, weights_c = _found(source, weight, found, i + 2, count)
            d, weights_d = _found(source, weight, found, i + 3, count)
            for j in range(0, weight.shape[1], LANES):
                value = load(before, j) + load(weights_a, j) * a + load(weights_b, j) * b
                store(into, j, value + load(weights_c, j) * c + load(weights_d, j) * d)
            before = into


@kernel(_MATRIX, _MATRIX, _MATRIX, _MATRIX)
def scatter(inputs: np.ndarray, errors: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> None:
    """Adds `gather`'s gradients to `weight` and `bias`."""
    found = np.empty(len(weight) + 1, np.int64)
    for row in range(len(inputs)):
        source, error = row_of(inputs, row), row_of(errors, row)
        for j in range(0, weight.shape[1], LANES):
            store(pointer(bias), j, load(pointer(bias), j) + load(error, j))
        for i in range(_find_nonzero(source, len(weight), pointer(found))):
            into, size = row_of(weight, found[i]), splat(source[found[i]])
            for j in range(0, weight.shape[1], LANES):
                store(into, j, load(into, j) + load(error, j) * size)
