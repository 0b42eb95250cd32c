"""Runs a study: the search, its copy in MLflow and its report. And tells how far one has got."""

import functools
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.report import write_report
from pipeline.search import Progress, check_workspace, run_study
from pipeline.search.signals import interruptible
from pipeline.study import Sets, Study, read_study
from pipeline.terminal import Display, display, duration
from pipeline.tracking import Ledger, copying
from pipeline.workspace import DEFAULT_WORKSPACE, PathLike, absolute, last_change, make_workspace


def run(
    study: PathLike,
    *,
    workspace: PathLike = DEFAULT_WORKSPACE,
    name: str | None = None,
    address: str | None = None,
    sets: Sets = (),
    redo: Sequence[str] = (),
    quiet: bool = False,
) -> Path:
    """Runs a study, or continues it, and returns its folder.

    `study` is a file or the name of a shipped study. `sets` overrides its values, as in
    `{"search.trials": 40}`. `redo` names arms to set aside and start again.
    """
    plan = read_study(study, sets, name)
    folder = absolute(workspace) / plan.name
    check_workspace(folder)
    make_workspace(folder.parent)
    with display(quiet) as out, interruptible(), copying(folder, out.note, out.show) as copy:
        out.note(f"{plan.name}: {summary(plan)}\nResults: {folder} on {platform.node()}")
        for note in plan.notes:
            out.note(note)
        trained = run_study(
            plan,
            folder,
            address=address,
            redo=[redo] if isinstance(redo, str) else redo,
            on_note=out.note,
            on_loading=out.count,
            on_progress=functools.partial(_follow, out),
        )
        copy.catching_up = not trained
        if not trained:
            out.note("Nothing is left to train.")
        if trained or _report_is_stale(folder):
            out.show("Writing the report")
            write_report(folder, pdf=False)
    return folder


def status(folder: PathLike) -> dict[str, Any]:
    """A study's state, trials and arms, as `status --json` prints them."""
    from pipeline import record

    found = record.status(record.Record(folder))
    run_ids = Ledger.read(absolute(folder)).runs
    for trial in found["trials"]:
        trial["mlflow_run_id"] = run_ids.get(trial["id"])
    return found


def summary(study: Study) -> str:
    searches = len(study.searches)
    trials = sum(search.trials for search in study.searches)
    return (
        f"{searches:,} search{'es' * (searches != 1)}, {trials:,} search trial{'s' * (trials != 1)}"
        f" and {searches * study.confirm_seeds:,} to confirm"
    )


def _follow(out: Display, progress: Progress) -> None:
    out.show(_progress_text(progress))
    if progress.done and progress.total - progress.done == 1:  # a core has come free
        import pipeline.report.files  # noqa: F401


def _progress_text(progress: Progress) -> str:
    if progress.stage == "starting":
        return "Starting the workers"
    text = f"{progress.stage.capitalize()}: {progress.done:,} of {progress.total:,} trials done"
    text += f", {progress.running:,} running, {progress.epochs:,} epochs trained"
    if progress.seconds_left is not None:
        text += f", about {duration(progress.seconds_left)} left"
    return text


def _report_is_stale(folder: Path) -> bool:
    report = folder / "report.html"
    return not report.exists() or report.stat().st_mtime < last_change(folder)
