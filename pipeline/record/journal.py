"""Optuna's journal file, with one writer and all-or-nothing commits.

Optuna's own file backend takes a lock file for each line, which a kill leaves behind, and cannot
go on after a torn line. This one relies on the folder's lock instead. The lines are Optuna's, so
its tools open the file. A line that is not the last of its commit has the extra key `more`.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from lightning_modules.cache import write_atomically


class Journal(BaseJournalBackend):
    """Holds each line only until its one `JournalStorage` has replayed it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.touched: set[int] = set()  # Optuna's ids of the trials that `fetch` saw change
        self._end = 0  # of the last whole commit, in bytes
        self._trials = 0
        self._unread: list[dict[str, Any]] = []
        self._unwritten: list[dict[str, Any]] = []

    def fetch(self) -> None:
        """Takes in the whole commits that have been added to the file."""
        with self.path.open("rb") as file:
            file.seek(self._end)
            commit, size = [], 0
            for line in file:
                log = _parse(line)
                if log is None:
                    break
                commit.append(log)
                size += len(line)
                if not log.get("more"):
                    self._accept(commit)
                    self._end += size
                    commit, size = [], 0

    def _accept(self, commit: list[dict[str, Any]]) -> None:
        self._unread += commit
        for log in commit:
            if "trial_id" in log:
                self.touched.add(log["trial_id"])
            elif "datetime_start" in log:  # a new trial; Optuna numbers them in order
                self.touched.add(self._trials)
                self._trials += 1

    def mend(self) -> None:
        """Moves whatever follows the last whole commit to a file of its own."""
        with self.path.open("r+b") as file:
            file.seek(self._end)
            if torn := file.read():
                write_atomically(self.path.with_suffix(f".torn-{time.time_ns()}"), torn)
                file.truncate(self._end)

    def commit(self) -> None:
        """Writes the lines appended since the last commit, durably."""
        if not self._unwritten:
            return
        *first, last = self._unwritten
        self._unwritten = []
        logs = [*({**log, "more": True} for log in first), last]
        with self.path.open("a", encoding="ascii", newline="\n") as file:
            file.write("".join(json.dumps(log, separators=(",", ":")) + "\n" for log in logs))
            file.flush()
            os.fsync(file.fileno())

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._unwritten += logs
        self._unread += logs

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        logs, self._unread = self._unread, []
        return iter(logs)


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        log = json.loads(line)
    except ValueError:
        return None
    return log if line.endswith(b"\n") and isinstance(log, dict) else None
