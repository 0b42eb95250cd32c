"""Each arm's standing, and the object that `status --json` prints."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.record.entries import SearchEntry, Trial
from pipeline.record.reader import Record
from pipeline.results import Conditions


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval. One seed gives no interval."""

    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One search's result. Figures are means over the complete confirm trials; until there is
    one, they are the winning search trial's, and `test_nll` is None."""

    search: SearchEntry
    winner: Trial | None
    confirms: list[Trial]  # of this winner, in any state
    counts: dict[str, int]  # search trials by status
    seeds: int  # complete confirm trials: those in the means
    diverged: int  # confirm trials, which the means leave out: show this beside them
    failed: int  # confirm trials
    valid_nll: float | None
    test_nll: Estimate | None
    seconds: float | None
    # The conditions and `shared_by` of the trials behind `seconds`. Times compare only between
    # arms that have the same single value.
    timed_on: list[tuple[Conditions, int]]
    # Generated tasks only: `solved` of `seeds + diverged` seeds, and their median of updates.
    solved: int | None
    updates_to_solve: float | None
    error_rate: float | None

    @property
    def rank(self) -> tuple[float, float, float]:
        """Lower is better, between arms on the same data. The test split has no part in it."""
        tried = self.seeds + self.diverged
        share = (self.solved or 0) / tried if tried else float(self.updates_to_solve is not None)
        valid_nll = math.inf if self.valid_nll is None else self.valid_nll
        return -share, self.updates_to_solve or math.inf, valid_nll


def leaderboard(record: Record) -> list[Standing]:
    """Data sets in the plan's order, and within each the best arm first."""
    searches = [search for search in record.searches.values() if not search.set_aside]
    order = {id: place for place, id in enumerate(dict.fromkeys(_table(s) for s in searches))}
    standings = [_standing(record, search) for search in searches]
    return sorted(standings, key=lambda standing: (order[_table(standing.search)], standing.rank))


def status(record: Record) -> dict[str, Any]:
    """Plain values, with no NaN or infinity."""
    trials = record.trials.values()
    return {
        "name": record.name,
        "state": record.state,
        "trials": [{name: _plain(getattr(t, name)) for name in _TRIAL_KEYS} for t in trials],
        "arms": [_arm(standing) for standing in leaderboard(record)],
    }


_TRIAL_KEYS = (
    *("id", "data", "arm", "at", "stage", "index", "seed", "status", "superseded", "config"),
    *("valid_nll", "test_nll", "epochs", "seconds", "updates_to_solve", "error_rate"),
    *("hidden_size", "parameters", "conditions", "host", "node", "gpu", "shared_by", "error"),
)


def _table(search: SearchEntry) -> tuple[str, str]:
    return search.data, search.data_id


def _plain(value: Any) -> Any:
    if isinstance(value, Conditions):
        return vars(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _arm(standing: Standing) -> dict[str, Any]:
    search, winner, test_nll = standing.search, standing.winner, standing.test_nll
    return {
        "data": search.data,
        "arm": search.arm,
        "at": search.at,
        "best_trial": winner and winner.id,
        "valid_nll": standing.valid_nll,
        "test_nll": test_nll and {k: _plain(v) for k, v in dataclasses.asdict(test_nll).items()},
        "seeds": standing.seeds,
        "diverged": standing.diverged,
        "failed": standing.failed,
        "solved": standing.solved,
        "updates_to_solve": standing.updates_to_solve,
        "error_rate": standing.error_rate,
        "parameters": winner and winner.parameters,
        "seconds": standing.seconds,
    }


def _standing(record: Record, search: SearchEntry) -> Standing:
    winner = record.winner(search)
    confirms = sorted(record.trials_of(search, "confirm"), key=lambda trial: trial.index)
    complete = [trial for trial in confirms if trial.status == "complete"]
    outcomes = Counter(trial.status for trial in confirms)
    # An arm whose every seed diverged has no figure: its search trial was the lucky one.
    basis = complete or ([winner] if winner and not outcomes["diverged"] else [])
    updates = [trial.updates_to_solve for trial in basis if trial.updates_to_solve is not None]
    domain = record.data[search.data_id].domain
    task, never_negative = domain == "task", domain in ("music", "text", "task")
    timed_on = ((t.conditions, t.shared_by or 1) for t in basis if t.conditions)
    return Standing(
        search=search,
        winner=winner,
        confirms=confirms,
        counts=Counter(trial.status for trial in record.trials_of(search, "search")),
        seeds=len(complete),
        diverged=outcomes["diverged"],
        failed=outcomes["failed"],
        valid_nll=_mean(trial.valid_nll for trial in basis),
        test_nll=_test_nll(record, complete, 0.0 if never_negative else -math.inf),
        seconds=_mean(trial.seconds for trial in basis),
        timed_on=list(dict.fromkeys(timed_on)),
        solved=sum(t.updates_to_solve is not None for t in complete) if task else None,
        updates_to_solve=float(np.median(updates)) if updates else None,
        error_rate=_mean(trial.test_error_rate for trial in complete),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _test_nll(record: Record, trials: list[Trial], floor: float) -> Estimate | None:
    mean = _mean(trial.test_nll for trial in trials)
    if mean is None:
        return None
    from pipeline.statistics import nll_interval  # SciPy is slow to import

    tests = [test for test in map(record.assessment, trials) if test]
    interval = nll_interval(np.stack([test.piece_nll for test in tests]), tests[0].piece_frames)
    low, high = interval or (None, None)
    return Estimate(mean, low and max(low, floor), high)
