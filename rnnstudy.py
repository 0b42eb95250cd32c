"""The `rnnstudy` command, and the functions of `pipeline` under a name that no one's file hides.

Users have a `pipeline.py` of their own, and a notebook or a Ray job puts their folder on the path.
"""

import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGES = ("pipeline", "lightning_modules")
_ROOT = Path(__file__).resolve().parent
_ours: dict[str, ModuleType] = {}  # between calls, while a name is the user's


def _taken(entry: str) -> set[str]:
    """The names that this entry of the path would answer for, in place of our packages."""
    folder = Path(entry).resolve()
    return {
        name
        for name in _PACKAGES
        for file in (f"{name}.py", f"{name}/__init__.py")
        if folder != _ROOT and os.access(folder / file, os.R_OK)
    }


def _swap(names: set[str], modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    loaded = [name for name in list(sys.modules) if name.partition(".")[0] in names]
    removed = {name: sys.modules.pop(name) for name in loaded}
    sys.modules.update(modules)
    return removed


@contextmanager
def _unhidden() -> Iterator[None]:
    """Inside, the names are ours, for child processes too. Outside, they stay the user's."""
    path, inherited = sys.path[:], os.environ.get("PYTHONPATH")
    names = set().union(*map(_taken, path))
    if not names:
        yield
        return
    sys.path[:] = [entry for entry in path if not _taken(entry)]
    if inherited:
        kept = (entry for entry in inherited.split(os.pathsep) if not _taken(entry))
        os.environ["PYTHONPATH"] = os.pathsep.join(kept)
    theirs = _swap(names, _ours)
    try:
        yield
    finally:
        _ours.update(_swap(names, theirs))
        sys.path[:] = path
        if inherited:
            os.environ["PYTHONPATH"] = inherited


def __getattr__(name: str) -> Any:
    with _unhidden():
        package = importlib.import_module("pipeline")
        if name not in package.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = getattr(package, name)
    return _unhidden()(found) if inspect.isfunction(found) else found


def __dir__() -> list[str]:
    with _unhidden():
        return dir(importlib.import_module("pipeline"))


@_unhidden()
def main() -> int:
    from pipeline import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
