"""MLflow is set up through environment variables, some of which it reads on import."""

import os
import re
from pathlib import Path

# No telemetry, and no downloads of its own.
_PRIVATE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_DEFAULTS = {
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ARTIFACT_UPLOAD_DOWNLOAD_TIMEOUT": "60",
}
# A blind retry of a request that had arrived would create a run twice.
_NO_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}


def mlflow_environment() -> dict[str, str]:
    return _DEFAULTS | dict(os.environ) | _PRIVATE | _NO_RETRIES


def child_environment() -> dict[str, str]:
    """For a Python that imports MLflow and this package, and nothing from the current folder."""
    paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONSAFEPATH": "1"}
    return mlflow_environment() | path | {"OPENBLAS_NUM_THREADS": "1"}


def tracking_uri() -> str | None:
    """The user's own tracking server or database. Without one, the workspace's is used."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def server_address() -> str | None:
    uri = tracking_uri()
    return uri.rstrip("/") if uri and uri.startswith(("http://", "https://")) else None


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
