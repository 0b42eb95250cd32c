"""Trains a recorded trial again, as nearly as this machine can under the same conditions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning_modules.errors import InputError
from pipeline.data.sources import parse_source
from pipeline.errors import NoUsableTrial
from pipeline.local import Outcome, train_here
from pipeline.record import Record, Trial
from pipeline.record.provenance import this_run
from pipeline.study import Sets, TrialFile, assignments
from pipeline.study.document import Document
from pipeline.study.trial_file import parse_trial_file
from pipeline.tracking.ledger import Ledger, record_folders
from pipeline.winners import best_trial, trial_text
from pipeline.workspace import DEFAULT_WORKSPACE, PathLike, absolute, workspace_of


@dataclass(frozen=True, kw_only=True)
class Rerun(Outcome):
    """The new trial's figures, and beside them the recorded one's."""

    trial: str
    recorded_valid_nll: float | None
    recorded_test_nll: float | None
    # The lowest and the highest over the configuration's confirm seeds, if it has any.
    confirm_valid_nll: tuple[float, float] | None = None
    confirm_test_nll: tuple[float, float] | None = None
    differences: list[str] = field(default_factory=list)  # why the two may not be equal


def rerun(
    target: PathLike,
    *,
    data: str | None = None,
    arm: str | None = None,
    at: Mapping[str, Any] | None = None,
    trial: str | None = None,
    workspace: PathLike | None = None,
    sets: Sets = (),
    quiet: bool = False,
) -> Rerun:
    """Trains again the best selected trial of a study's folder, or the trial of an MLflow run id.

    The new trial is logged in `workspace`, which by default is the one that holds the study.
    """
    sets = assignments(sets)
    selected = data is not None or arm is not None or bool(at)
    if re.fullmatch("[0-9a-f]{32}", str(target)) and not Path(target).is_dir():
        if selected or trial:
            raise InputError("A run id names one trial. Leave out --data, --arm, --at and --trial.")
        return _of_run(str(target), absolute(workspace or DEFAULT_WORKSPACE), sets, quiet)
    record = Record(absolute(target))
    if trial is None:
        chosen = best_trial(record, data, arm, at)
    elif selected:
        raise InputError("--trial names one trial. Leave out --data, --arm and --at.")
    elif trial in record.trials:
        chosen = record.trials[trial]
    else:
        raise InputError(f"--trial {trial}: the study has none such. `status --json` lists them.")
    return _of_trial(
        record, chosen, absolute(workspace or workspace_of(record.folder)), sets, quiet
    )


def _of_run(run_id: str, workspace: Path, sets: tuple[str, ...], quiet: bool) -> Rerun:
    for folder in record_folders(workspace):
        for key, known in Ledger.read(folder).runs.items():
            if known == run_id:
                record = Record(folder)
                return _of_trial(record, _named(record, key), workspace, sets, quiet)

    from pipeline.tracking.store import look_up

    found = look_up(run_id, workspace)
    wanted = found.tags.get("trial_id") or found.tags.get("search_id")
    for record in map(Record, record_folders(workspace)):
        if wanted and record.id == found.tags.get("study_id"):
            return _of_trial(record, _named(record, wanted), workspace, sets, quiet)
    if found.trial_text is None:
        raise InputError(f"Run {run_id} is not a trial of rnnstudy's. Give a trial's run id.")
    document = Document.parse(found.trial_text, f"trial.yaml of run {run_id}", Path.cwd())
    if ".py:" in str(document.values.get("cell")) and not any(s.startswith("cell=") for s in sets):
        raise InputError(
            f"Run {run_id} trains a user's own cell, and code is never run from MLflow. Name the "
            "study's workspace with --workspace, or the cell with --set cell=FILE.py:Class."
        )
    return _repeat(
        parse_trial_file(document, sets), found.tags, found.metrics, workspace, sets, quiet
    )


def _named(record: Record, key: str) -> Trial:
    """A trial, or the winner of a search."""
    search = record.searches.get(key)
    if trial := record.winner(search) if search else record.trials.get(key):
        return trial
    raise NoUsableTrial(f"{record.folder} has no complete trial for that run.")


def _of_trial(
    record: Record, trial: Trial, workspace: Path, sets: tuple[str, ...], quiet: bool
) -> Rerun:
    text = trial_text(record, trial)
    again = parse_trial_file(Document.parse(text, f"trial {trial.id}", record.folder), sets)
    search = record.searches[trial.search_id]
    entry = record.data[search.data_id]
    data_file = None
    if entry.file and again.source == parse_source(entry.source, record.folder):
        data_file = absolute(record.folder / entry.file)
    facts = {"trial_id": trial.id, "data_digest": entry.digest, "outcome": trial.status}
    facts |= record.runs[trial.run].versions | (vars(trial.conditions) if trial.conditions else {})
    figures = {"best_valid_nll": trial.valid_nll, "test_nll": trial.test_nll}
    repeated = _repeat(again, facts, figures, workspace, sets, quiet, data_file)

    family = trial.parent or trial.id
    seeds = [t for t in record.trials.values() if t.parent == family and t.status == "complete"]
    return replace(
        repeated,
        confirm_valid_nll=_span([seed.valid_nll for seed in seeds]),
        confirm_test_nll=_span([seed.test_nll for seed in seeds]),
    )


def _span(values: list[float | None]) -> tuple[float, float] | None:
    known = [value for value in values if value is not None]
    return (min(known), max(known)) if known else None


def _repeat(
    trial: TrialFile,
    facts: Mapping[str, Any],
    figures: Mapping[str, float | None],
    workspace: Path,
    sets: tuple[str, ...],
    quiet: bool,
    data_file: Path | None = None,
) -> Rerun:
    """`facts` and `figures` are the recorded trial's, under the names that MLflow has for them."""
    scan = facts.get("scan")
    if facts.get("device") == "cpu" and trial.settings.device == "auto":
        trial = replace(trial, settings=replace(trial.settings, device="cpu"))
    origin = {"command": "rerun", "rerun_of": facts["trial_id"]}
    threads = int(facts.get("threads", 1))
    outcome = train_here(trial, workspace, origin, threads, quiet, scan=scan, data_file=data_file)

    differences = [f"--set {assignment}" for assignment in sets]
    if facts.get("outcome") not in ("complete", "diverged"):
        differences.append(f"the recorded trial did not run to its end ({facts.get('outcome')})")
    if outcome.data_digest != facts.get("data_digest"):
        differences.append("the data is not the same")
    now = this_run([]).versions | (vars(outcome.conditions) if outcome.conditions else {})
    for name, value in now.items():
        if name in facts and str(facts[name]) != str(value) and name not in ("ray", "optuna"):
            differences.append(f"{name.replace('_', ' ')} was {facts[name]} and is now {value}")
    return Rerun(
        **vars(outcome),
        trial=facts["trial_id"],
        recorded_valid_nll=figures.get("best_valid_nll"),
        recorded_test_nll=figures.get("test_nll"),
        differences=differences,
    )
