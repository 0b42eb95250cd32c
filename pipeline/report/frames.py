"""A record as rows: DataFrames for a notebook, and `trials.csv`."""

import csv
import dataclasses
import io
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pipeline.record import Record, SearchEntry, Trial, leaderboard
from pipeline.results import Epoch
from pipeline.study import as_text, dotted
from pipeline.workspace import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]

_IDENTITY = ("id", "data", "arm", "stage", "index", "seed", "status", "superseded")
_FIGURES = (
    *("valid_nll", "test_nll", "test_nll_per_piece", "train_nll"),
    *("error_rate", "test_error_rate", "updates_to_solve"),
    *("epochs", "best_epoch", "seconds", "seconds_to_best"),
    *("hidden_size", "parameters", "total_parameters", "parent", "host", "shared_by", "error"),
)
_EPOCH = tuple(field.name for field in dataclasses.fields(Epoch))
_STANDING = (
    *("valid_nll", "seeds", "diverged", "failed", "seconds"),
    *("solved", "updates_to_solve", "error_rate"),
)


def trials_frame(folder: PathLike, *, superseded: bool = False) -> "DataFrame":
    """A row for each trial. Sweep values are columns `at.*`, and settings `config.*`."""
    record = Record(folder)
    rows = [_trial_row(trial) for trial in _trials(record, superseded)]
    return _frame(rows, _columns(rows, (*_IDENTITY, *_FIGURES)))


def curves_frame(folder: PathLike, *, superseded: bool = False) -> "DataFrame":
    """A row for each epoch of each trial."""
    record, rows = Record(folder), []
    for trial in _trials(record, superseded):
        identity = _take(trial, _IDENTITY) | _spread("at", trial.at)
        rows += [identity | vars(epoch) for epoch in record.curve(trial)]
    return _frame(rows, _columns(rows, (*_IDENTITY, *_EPOCH)))


def arms_frame(folder: PathLike) -> "DataFrame":
    """A row for each data set, arm and sweep point: the leaderboard, best first."""
    rows = []
    for standing in leaderboard(Record(folder)):
        test, winner = standing.test_nll, standing.winner
        rows.append(
            _place(standing.search)
            | {"test_nll": test and test.mean}
            | {"test_nll_low": test and test.low, "test_nll_high": test and test.high}
            | _take(standing, _STANDING)
            | {"parameters": winner and winner.parameters, "best_trial": winner and winner.id}
        )
    return _frame(rows, _columns(rows, ("data", "arm")))


def trials_csv(record: Record) -> str:
    """Every trial, superseded ones too. Text that a spreadsheet would run gets an apostrophe."""

    def cell(value: Any) -> Any:
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value

    rows = [_trial_row(trial) for trial in record.trials.values()]
    columns, text = _columns(rows, (*_IDENTITY, *_FIGURES)), io.StringIO()
    # All text is quoted, since some spreadsheets also split at semicolons and tabs.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _trials(record: Record, superseded: bool) -> list[Trial]:
    return [trial for trial in record.trials.values() if superseded or not trial.superseded]


def _trial_row(trial: Trial) -> Row:
    return (
        _take(trial, (*_IDENTITY, *_FIGURES))
        | (vars(trial.conditions) if trial.conditions else {})
        | _spread("at", trial.at)
        | _spread("config", dotted(trial.config))
    )


def _place(search: SearchEntry) -> Row:
    return _take(search, ("data", "arm")) | _spread("at", search.at)


def _take(entry: object, names: Iterable[str]) -> Row:
    return {name: getattr(entry, name) for name in names}


def _spread(prefix: str, values: Mapping[str, Any]) -> Row:
    """A list becomes its text, so that the column can be grouped by."""
    return {
        f"{prefix}.{key}": as_text(value) if isinstance(value, list | dict) else value
        for key, value in values.items()
    }


def _columns(rows: list[Row], always: Iterable[str]) -> list[str]:
    names = dict.fromkeys([*always, *(name for row in rows for name in row)])
    leading = ("id", "data", "arm", "at")
    return sorted(names, key=lambda name: name.partition(".")[0] not in leading)


def _frame(rows: list[Row], columns: list[str]) -> "DataFrame":
    import pandas

    frame = pandas.DataFrame(rows, columns=columns)
    # pandas would give a column of nothing but None no numeric type.
    return frame.astype({name: float for name in columns if frame[name].isna().all()})
