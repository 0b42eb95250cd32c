"""Turns source text into a Triton kernel, of which there is one binary whatever it is given."""

import functools
import hashlib
import linecache
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch

from lightning_modules.cache import cache_folder

# An `aligned` tensor starts on a multiple of 16 bytes, so that it can be read in wide loads.
Kind = Literal["tensor", "aligned", "int32", "int64", "float32"]


class Kernel:
    """Compiles on its first launch. Raises `ImportError` where Triton is not installed."""

    def __init__(self, source: str, unaligned: Sequence[str], warps: int) -> None:
        import triton

        os.environ.setdefault("TRITON_CACHE_DIR", str(cache_folder("triton")))
        self.source, self.warps = source, warps
        file = f"<kernel {hashlib.sha256(source.encode()).hexdigest()[:32]}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        names = {"__name__": __name__, "tl": triton.language}
        exec(compile(source, file, "exec"), names)
        # Triton would compile again for a size of 1 or a multiple of 16, or for a new alignment.
        # That binary would be built on the trial's clock, and run without having been checked.
        self.function = triton.jit(do_not_specialize=unaligned)(names["kernel"])

    def __call__(self, programs: int, *arguments: Any) -> None:
        # One stage: a pipelined loop could load a value ahead of the barrier that it must follow.
        options = {"num_warps": self.warps, "num_stages": 1, "enable_fp_fusion": True}
        with torch.cuda.device_of(arguments[0]):
            self.function[(programs,)](*arguments, **options)


_kernel = functools.cache(Kernel)


def make_kernel(arguments: Mapping[str, Kind], body: Sequence[str], warps: int) -> Kernel:
    """Equal source gives the same object."""
    typed = [
        name if kind in ("tensor", "aligned") else f"{name}: tl.{kind}"
        for name, kind in arguments.items()
    ]
    source = f"def kernel({', '.join(typed)}):\n" + "".join(f"    {line}\n" for line in body)
    return _kernel(source, tuple(n for n, kind in arguments.items() if kind != "aligned"), warps)
