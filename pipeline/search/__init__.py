"""Runs a study on Ray Tune. Importing this package imports neither Ray nor Optuna."""

from pipeline.search.events import Progress, StudyFailed
from pipeline.search.run import check_workspace, run_study

__all__ = ["Progress", "StudyFailed", "check_workspace", "run_study"]
