"""The processor that kernels are compiled for."""

import llvmlite.binding as llvm
from numba import config

# Kernels work on vectors of this many floats everywhere. LLVM splits them for narrower registers.
LANES = 16

CPU_NAME: str = config.CPU_NAME or llvm.get_host_cpu_name()  # type: ignore[attr-defined]
FEATURES: str = config.CPU_FEATURES  # type: ignore[attr-defined]
if FEATURES is None:
    FEATURES = llvm.get_host_cpu_features().flatten()

# The rows and vectors of a product's result that fit in the registers at once.
TILE_ROWS, TILE_VECTORS = (8, 3) if "+avx512f" in FEATURES else (6, 1)


def padded(width: int) -> int:
    return -(-width // LANES) * LANES
