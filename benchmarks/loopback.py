"""The environment in which a Ray that rnnstudy did not start stays on loopback and calls no one."""

import secrets
from pathlib import Path


def loopback_environment(home: Path) -> dict[str, str]:
    """`home` is an empty folder, which becomes HOME."""
    # With no such file in its home, Ray's API server asks cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "DO_NOT_TRACK": "1",
    }
