"""Keeps MLflow up with one record. The record is the queue, so nothing is lost to a failure."""

import fcntl
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from pipeline.record import Record, Trial, leaderboard
from pipeline.tracking.experiment import Experiment
from pipeline.tracking.ledger import Ledger
from pipeline.tracking.runs import is_local, search_run, searched, trial_run
from pipeline.tracking.store import describe_error
from pipeline.workspace import workspace_of


class Mirror:
    def __init__(self, folder: Path, on_left: Callable[[int], None] = lambda left: None) -> None:
        self.record = Record(folder)
        self._on_left = on_left
        self._lock = (folder / "mlflow.lock").open("ab")
        self._experiment: Experiment | None = None
        self._stale: set[str] = set()  # the ids of the trials that MLflow is behind on
        self._winners: set[str] = set()
        self._live = False
        self._failed = False

    def close(self) -> None:
        self._lock.close()

    def is_the_writer(self) -> bool:
        """A record has one writer. Another may still be ending after its driver was killed."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def catch_up(self, *, final: bool) -> str | None:
        """Sends what is new, and returns what went wrong, if anything did."""
        if final and self._failed:  # look again for what a request that was given up did after all
            self._experiment = None
        try:
            self._stale |= {trial.id for trial in self.record.refresh()}
            if not self.record.trials:
                return None
            if self._experiment is None:
                self._experiment = Experiment(self.record, workspace_of(self.record.folder))
                self._stale = set(self.record.trials)
            try:
                self._send(self._experiment, final)
            finally:
                ledger = Ledger(self._experiment.id, self._experiment.run_ids)
                if ledger != Ledger.read(self.record.folder):
                    ledger.write(self.record.folder)
        except Exception as error:  # the network, the database and the disk have no common class
            self._experiment, self._failed = None, True
            return describe_error(error)
        if problem := self._experiment.artifact_problem:
            self._failed = True
            return f"artifacts were not stored: {problem}"
        return None

    def _send(self, experiment: Experiment, final: bool) -> None:
        record = self.record
        live = not final and record.state == "running"
        if not (self._stale or final or live != self._live):
            return
        self._live = live
        decided = [search for search in record.searches.values() if searched(record, search)]
        winners = {trial.id for trial in map(record.winner, decided) if trial}
        self._stale |= winners ^ self._winners
        self._winners = winners
        by_search: dict[str, list[Trial]] = defaultdict(list)
        for trial in record.trials.values():
            by_search[trial.search_id].append(trial)
            if trial.status == "running":
                self._stale.add(trial.id)
        parents = [s for s in record.searches.values() if s.id in by_search and not is_local(s)]

        for search in parents:
            experiment.write(search_run(record, search, by_search[search.id], live, None))
        # If time runs out, at least no run is left looking as if it still ran.
        stale = [trial for trial in record.trials.values() if trial.id in self._stale]
        for trial in sorted(stale, key=lambda trial: not experiment.is_running(trial.id)):
            self._on_left(len(self._stale))
            experiment.write(trial_run(record, trial, live=live, winner=trial.id in winners))
            self._stale.remove(trial.id)
        if final and parents:
            standings = {standing.search.id: standing for standing in leaderboard(record)}
            for search in parents:
                standing = standings.get(search.id)
                experiment.write(search_run(record, search, by_search[search.id], live, standing))
