"""Where things are in a workspace."""

import os
from pathlib import Path

from lightning_modules.errors import InputError

MANIFEST, JOURNAL = "record.json", "journal.log"  # in a study's folder
DEFAULT_WORKSPACE = "runs"
DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"
LOCAL_TRIALS = "local-trials"  # holds a record of one trial for each `train` and `rerun`

PathLike = str | os.PathLike[str]


def is_reserved(name: str) -> bool:
    """Whether a study's folder of this name would clash with the workspace's own files."""
    return name.lower().startswith(DATABASE) or name.lower() in (ARTIFACTS, LOCAL_TRIALS)


def absolute(path: PathLike) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def make_workspace(workspace: Path) -> None:
    try:
        workspace.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        problem = f"Cannot use {workspace} as the workspace: {error.strerror}"
        raise InputError(f"{problem}. Name another with --workspace.") from None


def workspace_of(folder: Path) -> Path:
    return folder.parent.parent if folder.parent.name == LOCAL_TRIALS else folder.parent


def last_change(folder: Path) -> float:
    """When a study's record was last written, or 0 if it has none."""
    paths = [folder / name for name in (MANIFEST, JOURNAL)]
    return max((path.stat().st_mtime for path in paths if path.exists()), default=0)
