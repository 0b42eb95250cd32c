"""Memory for kernels: aligned, padded to whole vectors, and reused from update to update."""

import numpy as np

from lightning_modules.scan.cpu.target import LANES, padded


def aligned(count: int) -> np.ndarray:
    """Zeros that start on a cache line, with a vector's room to read past their end."""
    room = np.zeros(count + 2 * LANES, np.float32)
    start = -(room.ctypes.data // room.itemsize) % LANES
    return room[start : start + count]


def row_stride(columns: int) -> int:
    """An odd count of cache lines, so that a column's entries do not crowd one cache set."""
    return padded(columns) | LANES


class Rows:
    """A matrix that grows to the most rows that have been asked for."""

    def __init__(self, columns: int) -> None:
        self._stride = row_stride(columns)
        self._rows = aligned(0).reshape(0, self._stride)

    def __call__(self, count: int) -> np.ndarray:
        """[count, at least `columns`], contiguous, holding anything."""
        if count > len(self._rows):
            self._rows = aligned((count + count // 4) * self._stride).reshape(-1, self._stride)
        return self._rows[:count]
