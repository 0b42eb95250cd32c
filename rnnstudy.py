"""Starts the `rnnstudy` command, also as `python -m rnnstudy`."""

import os
import sys
from pathlib import Path

_PACKAGES = ("pipeline", "lightning_modules")


def _hides_a_package(entry: str) -> bool:
    folder = Path(entry).resolve()
    names = (name for package in _PACKAGES for name in (f"{package}.py", f"{package}/__init__.py"))
    ours = Path(__file__).resolve().parent
    return folder != ours and any(os.access(folder / name, os.R_OK) for name in names)


def main() -> int:
    """Users have a `pipeline.py` of their own, and a Ray job puts their folder on PYTHONPATH."""
    sys.path[:] = [entry for entry in sys.path if not _hides_a_package(entry)]
    if inherited := os.environ.get("PYTHONPATH"):
        kept = (entry for entry in inherited.split(os.pathsep) if not _hides_a_package(entry))
        os.environ["PYTHONPATH"] = os.pathsep.join(kept)

    from pipeline import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
