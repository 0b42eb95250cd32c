"""Studies: from a study file to a finding. Each command is also a function here.

A function's module is imported on its first use, so that commands which only read stay quick.
"""

import importlib
from typing import Any

_MODULES = {
    "run": "pipeline.running",
    "status": "pipeline.running",
    "check": "pipeline.checking",
    "best": "pipeline.winners",
    "train": "pipeline.local",
    "rerun": "pipeline.rerunning",
    "ui": "pipeline.tracking.server",
    "write_report": "pipeline.report",
    "trials_frame": "pipeline.report.frames",
    "curves_frame": "pipeline.report.frames",
    "arms_frame": "pipeline.report.frames",
    "describe": "pipeline.data.describe",
    "evaluate": "pipeline.trained",
    "sample": "pipeline.trained",
    "InputError": "lightning_modules.errors",
    "NoUsableTrial": "pipeline.errors",
    "StudyFailed": "pipeline.search",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
