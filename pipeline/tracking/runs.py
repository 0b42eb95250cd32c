"""What MLflow should hold for a search and for a trial."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.record import Record, SearchEntry, Standing, Trial
from pipeline.results import Epoch
from pipeline.study import as_text, dotted
from pipeline.winners import trial_text

_STATUS = {"complete": "FINISHED", "pruned": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}
_REPORT_COPIES = 50  # the first searches get the report, which is the same for all and is large


@dataclass(frozen=True, kw_only=True)
class Run:
    key: str  # the search's or the trial's id
    parent: str | None = None  # a search's id
    name: str
    status: str
    started: float
    ended: float | None
    params: dict[str, str]
    tags: dict[str, str]
    epochs: int = 0
    curve: Callable[[], list[Epoch]] = list  # read only if MLflow lacks some of it
    figures: dict[str, float]  # metrics that have one value
    artifacts: dict[str, Path | Callable[[], str]] = field(default_factory=dict)


def is_local(search: SearchEntry) -> bool:
    return "command" in search.description


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {key: as_text(value) for key, value in values.items() if value is not None}


def _known(values: dict[str, float | None]) -> dict[str, float]:
    return {key: value for key, value in values.items() if value is not None}


def _shared_tags(record: Record, search: SearchEntry, trial: Trial) -> dict[str, Any]:
    run = record.runs[trial.run]
    return {
        "study_id": record.id,
        "search_id": search.id,
        "data": search.data,
        "arm": search.arm,
        "at": " ".join(f"{key}={as_text(value)}" for key, value in search.at.items()),
        "data_digest": record.data[search.data_id].digest,
        "version": run.versions.get("rnnstudy"),
        "git_commit": run.git_commit,
        "mlflow.source.name": "rnnstudy",
        "mlflow.source.git.commit": run.git_commit,
    }


def trial_run(record: Record, trial: Trial, *, live: bool, winner: bool) -> Run:
    search = record.searches[trial.search_id]
    local, running = is_local(search), trial.status == "running"
    stage = search.description["command"] if local else trial.stage
    source = record.data[search.data_id].source
    params = dotted(trial.config) | {"seed": trial.seed}
    params |= {f"data.{key}": value for key, value in source.items() if key != "name"}
    tags = _shared_tags(record, search, trial) | {
        "trial_id": trial.id,
        "stage": stage,
        "outcome": "interrupted" if running and not live else trial.status,
        "superseded": trial.superseded,
        "winner": None if local else winner,
        "rerun_of": search.description.get("rerun_of"),
        "error": trial.error and trial.error[:2000],
        "host": trial.host,
        **(vars(trial.conditions) if trial.conditions else {}),
    }
    figures = {
        "best_valid_nll": trial.valid_nll,
        "best_epoch": trial.best_epoch,
        "width": trial.hidden_size,
        "parameters": trial.parameters,
        "updates_to_solve": trial.updates_to_solve,
        "test_nll": trial.test_nll,
        "test_nll_per_piece": trial.test_nll_per_piece,
        "test_error_rate": trial.test_error_rate,
    }
    artifacts: dict[str, Path | Callable[[], str]] = {
        "trial.yaml": lambda: trial_text(record, trial, cell_beside=True)
    }
    keeps_weights = winner or local or trial.stage == "confirm"
    for file in record.cell_file(trial), record.checkpoint(trial) if keeps_weights else None:
        if file:
            artifacts[file.name] = file
    if running or trial.cut_short:
        status = "RUNNING" if running and live else "KILLED"
    else:
        status = _STATUS[trial.status]
    return Run(
        key=trial.id,
        parent=None if local else search.id,
        name=f"{search.arm} {stage}" + ("" if local else f" {trial.index + 1}"),
        status=status,
        started=trial.started,
        ended=trial.ended,
        params={key: as_text(value) for key, value in params.items()},
        tags=_texts(tags),
        epochs=trial.epochs,
        curve=lambda: record.curve(trial),
        figures={} if running else _known(figures),
        artifacts=artifacts,
    )


def searched(record: Record, search: SearchEntry) -> bool:
    """Whether the search stage is over, so that its winner stands."""
    trials = record.trials_of(search, "search")
    return sum(trial.status != "running" for trial in trials) >= search.budget


def search_run(
    record: Record, search: SearchEntry, trials: list[Trial], live: bool, standing: Standing | None
) -> Run:
    """`standing` is given once the driver has stopped, and brings the figures and the report."""
    winner = record.winner(search)
    confirmed = sum(trial.status != "running" for trial in record.trials_of(search, "confirm"))
    if searched(record, search) and not (winner and confirmed < search.seeds):
        status = "FINISHED" if winner else "FAILED"
    else:
        status = "RUNNING" if live and search.planned else "KILLED"
    figures: dict[str, float | None] = {}
    files = []
    if standing:
        figures["mean_valid_nll"] = standing.valid_nll
        if test := standing.test_nll:
            figures |= {"mean_test_nll": test.mean, "seeds": standing.seeds}
            figures |= {"test_nll_low": test.low, "test_nll_high": test.high}
        if standing.confirms:
            figures["diverged_seeds"] = standing.diverged
        files = sorted((record.folder / "figures").glob(f"{search.data_id}-*.png"))
        if list(record.searches).index(search.id) < _REPORT_COPIES:
            files += [record.folder / "report.html", record.folder / "trials.csv"]
    space = {k: v for k, v in search.description.items() if isinstance(v, dict)}
    tags = _shared_tags(record, search, trials[0])
    tags |= {"superseded": search.set_aside, "best_trial": winner and winner.id}
    return Run(
        key=search.id,
        name=" ".join(filter(None, [search.arm, tags["at"], "on", search.data])),
        status=status,
        started=trials[0].started,
        ended=max(trial.ended or trial.started for trial in trials),
        params=_texts({f"space.{key}": value for key, value in space.items()}),
        tags=_texts(tags),
        figures=_known(figures),
        artifacts={file.name: file for file in files if file.exists()},
    )
