"""Opens MLflow's store: the user's own, or the database in a workspace."""

import fcntl
import os
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from lightning_modules.errors import InputError
from pipeline.tracking.environment import mlflow_environment, tracking_uri, without_passwords
from pipeline.workspace import ARTIFACTS, DATABASE

os.environ.update(mlflow_environment())

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import URL


def store_uri(workspace: Path) -> str:
    return tracking_uri() or _sqlite_uri(workspace / DATABASE)


def artifact_root(workspace: Path) -> str | None:
    """None leaves the choice to the user's server."""
    uri = tracking_uri()
    return (workspace / ARTIFACTS).as_uri() if not uri or uri.startswith("sqlite:") else None


def open_store(workspace: Path) -> MlflowClient:
    if not tracking_uri():
        if not (workspace / DATABASE).exists():
            _create(workspace / DATABASE)
        _follow_move(workspace)
    return MlflowClient(store_uri(workspace))


def describe_error(error: Exception) -> str:
    lines = without_passwords(str(error)).strip().splitlines() or [type(error).__name__]
    if "API request to" in lines[0] and "failed with" in lines[0] and "code" not in lines[0]:
        return f"no answer from {without_passwords(tracking_uri() or 'the server')}"
    return lines[0][:300]


@dataclass(frozen=True)
class FoundRun:
    tags: dict[str, str]
    metrics: dict[str, float]
    trial_text: str | None


def look_up(run_id: str, workspace: Path) -> FoundRun:
    if not tracking_uri() and not (workspace / DATABASE).exists():
        raise InputError(
            f"{workspace} has no {DATABASE}. Name the run's workspace with --workspace."
        )
    try:
        client = open_store(workspace)
        run, text = client.get_run(run_id).data, None
        if {"study_id", "trial_id"} <= run.tags.keys():
            with tempfile.TemporaryDirectory() as folder:
                file = Path(client.download_artifacts(run_id, "trial.yaml", folder))
                text = file.read_text(encoding="utf-8")
        return FoundRun(run.tags, run.metrics, text)
    except (MlflowException, OSError) as error:
        raise InputError(f"Cannot get run {run_id} from MLflow: {describe_error(error)}") from None


def _sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def _create(database: Path) -> None:
    """MLflow builds its tables in many steps, and cannot take up what a kill left of them."""
    with database.with_name(f"{DATABASE}.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not database.exists():
            with tempfile.TemporaryDirectory(dir=database.parent, prefix=".") as folder:
                partial = Path(folder) / DATABASE
                MlflowClient(_sqlite_uri(partial)).search_experiments(max_results=1)
                partial.rename(database)


def _follow_move(workspace: Path) -> None:
    """MLflow stores where artifacts are as absolute paths, and has no call that changes them."""
    here = artifact_root(workspace)
    with closing(sqlite3.connect(workspace / DATABASE, timeout=60)) as database, database:
        elsewhere = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments "
            "WHERE artifact_location LIKE ? AND artifact_location != ?",
            (f"file:%/{ARTIFACTS}", here),
        ).fetchall()
        for (old,) in elsewhere:
            for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                database.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"here": here, "old": old},
                )
