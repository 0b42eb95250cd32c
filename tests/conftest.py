"""Gives every test, and every process that it starts, a home and a cache of the test run's own.

Set RNNSTUDY_TEST_CACHE to a folder to keep compiled kernels and prepared data between runs.
"""

import os
import shutil
import site
import tempfile
from pathlib import Path

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # an xdist worker inherits all this
        return
    home = Path(tempfile.mkdtemp(prefix="rnnstudy-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    cache = Path(os.environ.get("RNNSTUDY_TEST_CACHE") or home / "cache").absolute()
    for name in list(os.environ):
        if name.startswith(("RAY_", "MLFLOW_", "XDG_")) or name in ("FORCE_COLOR", "COLUMNS"):
            del os.environ[name]
    if data := os.environ.get("RNNSTUDY_DATA"):
        os.environ["RNNSTUDY_DATA"] = str(Path(data).expanduser().absolute())
    if shutil.which("nvidia-smi") is None:
        os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is imported
    os.environ.update(
        PYTHONUSERBASE=site.getuserbase(),
        HOME=str(home),
        XDG_CACHE_HOME=str(cache),
        RNNSTUDY_CACHE=str(cache / "rnnstudy"),
        MLFLOW_DISABLE_TELEMETRY="true",
        DO_NOT_TRACK="1",
    )
