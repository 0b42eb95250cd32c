"""Published sets, users' files and generated tasks, as sequences in three splits."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.data.loading import load
    from pipeline.data.prepared import Prepared, load_prepared, save_prepared

__all__ = ["Prepared", "load", "load_prepared", "save_prepared"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "loading" if name == "load" else "prepared"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
