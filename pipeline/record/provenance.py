"""Where a record's results came from: which code, and which data."""

import importlib.metadata
import platform
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.record.entries import DataEntry, RunEntry

if TYPE_CHECKING:
    from pipeline.data import Prepared
    from pipeline.data.sources import Source

_DECIDE_RESULTS = ("rnnstudy", "torch", "pytorch-lightning", "numpy", "numba", "optuna", "ray")


def this_run(sets: Iterable[str]) -> RunEntry:
    return RunEntry(
        started=time.time(),
        host=platform.node(),
        sets=list(sets),
        versions={"python": platform.python_version()} | {n: _version(n) for n in _DECIDE_RESULTS},
        git_commit=_git_commit(),
    )


def data_entry(source: "Source", prepared: "Prepared", file: str | None) -> DataEntry:
    return DataEntry(
        source=source.to_mapping(),
        digest=prepared.digest,
        domain=prepared.dataset.domain,
        published=source.published,
        baselines=dict(prepared.baselines),
        skipped=[[str(name), reason] for name, reason in prepared.skipped],
        file=file,
    )


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:  # a checkout sent with `ray job submit`
        return "unknown"


def _git_commit() -> str | None:
    """The commit of the checkout that this code runs from, if it runs from one."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    try:
        git = subprocess.run(["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True)
    except FileNotFoundError:
        return None
    return None if git.returncode else git.stdout.strip()
