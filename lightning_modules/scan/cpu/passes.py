"""Kernels that make one pass over the flat weights."""

import numpy as np
from numba import float32, float64, int64, uint8

from lightning_modules.scan.cpu.frames import row_of
from lightning_modules.scan.cpu.functions import normal
from lightning_modules.scan.cpu.jit import array, kernel
from lightning_modules.scan.cpu.target import LANES
from lightning_modules.scan.cpu.vectors import (
    absolute,
    largest,
    load,
    pointer,
    splat,
    store,
    total,
    where,
)

_FLAT, _FREE = array(float32, 1), array(uint8, 1)
_BLOCK = 64 * LANES  # squares are summed in float32 within a block, and in float64 across blocks


@kernel(_FLAT, _FLAT, _FREE, float64, int64)
def add_noise(
    weights: np.ndarray, clean: np.ndarray, free: np.ndarray, deviation: float, key: int
) -> None:
    """Copies the weights to `clean`, then disturbs those that are free."""
    for i in range(0, len(weights), LANES):
        value = load(pointer(weights), i)
        store(pointer(clean), i, value)
        noisy = value + normal(key, i) * deviation
        store(pointer(weights), i, where(load(pointer(free), i), noisy, value))


@kernel(array(float32, 2), array(float64, 1), _FREE)
def merge_gradients(
    parts: np.ndarray, factors: np.ndarray, free: np.ndarray
) -> tuple[float, float]:
    """Leaves the weighted sum of the free entries in `parts[0]`, and zeros in the other parts.

    Returns its squared norm and its largest size.
    """
    squares, peak = 0.0, splat(0.0)
    for block in range(0, len(free), _BLOCK):
        block_squares = splat(0.0)
        for i in range(block, min(len(free), block + _BLOCK), LANES):
            value = load(pointer(parts), i)
            for part in range(1, len(factors)):
                value = value + load(row_of(parts, part), i) * factors[part]
                store(row_of(parts, part), i, splat(0.0))
            value = where(load(pointer(free), i), value, 0.0)
            store(pointer(parts), i, value)
            block_squares = block_squares + value * value
            peak = where(absolute(value) > peak, absolute(value), peak)
        squares += total(block_squares)
    return squares, largest(peak)
