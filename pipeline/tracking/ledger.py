"""MLflow's ids for a record, kept in its folder so that readers need no MLflow.

It is only ever a copy: the runs are found again by their tags.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from lightning_modules.cache import write_atomically
from pipeline.workspace import LOCAL_TRIALS, MANIFEST

_FILE = "mlflow.json"


@dataclass(frozen=True)
class Ledger:
    experiment: str | None = None
    runs: dict[str, str] = field(default_factory=dict)  # a trial's or a search's id -> its run's

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / _FILE).read_bytes())
            return cls(stored["experiment"], stored["runs"])
        except (FileNotFoundError, ValueError, KeyError):
            return cls()

    def write(self, folder: Path) -> None:
        write_atomically(folder / _FILE, json.dumps(vars(self)).encode())


def record_folders(workspace: Path) -> list[Path]:
    """The folders of studies and of local trials, the latest first."""
    manifests = [*workspace.glob(f"*/{MANIFEST}"), *workspace.glob(f"{LOCAL_TRIALS}/*/{MANIFEST}")]
    return [path.parent for path in sorted(manifests, key=lambda path: -path.stat().st_mtime)]
