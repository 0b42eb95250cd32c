"""Reads a pickle of lists, dicts, numbers and NumPy arrays, without running any code from it.

Even NumPy's own constructors are kept out: they trust the state that a pickle hands them.
"""

import io
import pickle
from typing import Any

import numpy as np

from lightning_modules.errors import InputError


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufO":
            raise InputError(f"holds values of type {self.dtype}, not numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(list[Any]):
    """An array, as nested lists."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self[:] = _array(content, dtype, shape, "F" if fortran else "C")


def _bytes(content: Any, *_: object) -> Any:
    return content.encode("latin-1") if isinstance(content, str) else content  # Python 2's bytes


def _array(content: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> list[Any]:
    if isinstance(content, list):  # an array of objects
        return np.fromiter(content, object).reshape(shape).tolist()
    values = np.frombuffer(_bytes(content), dtype.dtype).reshape(shape, order=order)
    return values.tolist() if values.size else []


def _scalar(dtype: _Dtype, content: Any) -> Any:
    return np.frombuffer(_bytes(content), dtype.dtype).item()


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(),
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _array,
    ("_codecs", "encode"): _bytes,
    ("__builtin__", "bytes"): lambda: b"",
    ("collections", "OrderedDict"): dict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get((module.replace("numpy._core", "numpy.core"), name))
        if stand_in is None:
            raise InputError(f"asks to run {module}.{name}. A pickle may hold only plain data")
        # A pickle can set attributes on what it is given, so it gets nothing that outlives it.
        return lambda *arguments: stand_in(*arguments)  # type: ignore[operator]


def unpickle(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content), encoding="latin-1").load()
