"""Compiles kernels, and keeps the machine code on disk by content.

Numba's own cache goes by one file's time stamp, and shares an index between writers. Here a kernel
is one file, named by a digest of all that shaped it and written by rename, so concurrent workers,
unlike processors and kills cannot mix kernels up.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba import types
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from lightning_modules.cache import cache_folder, write_atomically
from lightning_modules.scan.cpu.target import CPU_NAME, FEATURES

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parent
_SOURCES = [*sorted(_PACKAGE.glob("*.py")), _PACKAGE.parents[1] / "batches.py"]
_TOOLCHAIN = hashlib.sha256(
    repr((numba.__version__, llvmlite.__version__, sys.version, CPU_NAME, FEATURES)).encode()
    + b"".join(path.read_bytes() for path in _SOURCES)
).hexdigest()


class _ContentCache(NullCache):
    def __init__(self, name: str) -> None:
        self._name = hashlib.sha256(f"{_TOOLCHAIN} {name}".encode()).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        try:
            stored = (cache_folder("kernels") / self._name).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(stored[32:]).digest() != stored[:32]:
            return None
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(stored[32:]))

    def save_overload(self, signature: Any, compiled: CompileResult) -> None:
        code = dumps(compiled._reduce())
        # A read-only home or a full disk costs only the time to compile again.
        with contextlib.suppress(OSError):
            path = cache_folder("kernels") / self._name
            write_atomically(path, hashlib.sha256(code).digest() + code)


def array(dtype: types.Type, dimensions: int) -> types.Array:
    """Accepts any strides, and read-only data. Kernels write through pointers."""
    return types.Array(dtype, dimensions, "A", readonly=True)


def kernel(*arguments: types.Type) -> Callable[[Callable], Callable]:
    """Compiles a function now, for these argument types only, so that no trial's clock sees it."""

    def compile_now(function: Callable) -> Callable:
        dispatcher = numba.njit(**_OPTIONS)(function)
        dispatcher._cache = _ContentCache(f"{function.__module__}.{function.__name__} {arguments}")
        dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return dispatcher

    return compile_now


def routine(*arguments: types.Type) -> Callable[[Callable], CFunc]:
    """Compiles a function that kernels call by its address, rather than each linking a copy."""

    def compile_now(function: Callable) -> CFunc:
        compiled: Any = CFunc(function, (arguments, types.void), {}, {"error_model": "numpy"})
        compiled._cache = _ContentCache(f"{function.__module__}.{function.__name__}")
        compiled.compile()
        return compiled

    return compile_now


def inlined(function: Callable) -> Callable:
    """A piece of a kernel, which Python cannot call."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)
