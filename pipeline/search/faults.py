"""Tells a trial that hangs from a slow one, and a bug in every trial from bad luck in a few."""

import os
from dataclasses import dataclass

from lightning_modules.errors import InputError
from pipeline.record.entries import Trial
from pipeline.results import Epoch

ATTEMPTS = 3  # for a trial whose workers are lost, with no checkpoint in between
_ENOUGH_FAILURES = 4


def seconds_from(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"{variable} must be a number of seconds above 0, not {text!r}")


@dataclass
class Pulse:
    """A trial has stalled once it neither finishes an epoch nor computes for `patience` seconds,
    or computes for far longer than any epoch of its own has taken."""

    patience: float
    alive_at: float
    _cpu_seconds: float | None = None  # at `alive_at`
    _epoch_at: float = 0.0
    _longest: float | None = None
    _last: Epoch | None = None

    def beat(self, now: float, epochs: list[Epoch], cpu_seconds: float) -> None:
        for epoch in epochs:
            took = epoch.seconds - self._last.seconds if self._last else epoch.seconds / epoch.epoch
            self._longest, self._last, self._epoch_at = max(self._longest or 0, took), epoch, now
        if self._cpu_seconds is None:
            self._cpu_seconds = cpu_seconds
        # An idle worker uses about a hundredth of a core.
        if epochs or cpu_seconds - self._cpu_seconds > 0.1 * max(now - self.alive_at, 1):
            self.alive_at, self._cpu_seconds = now, cpu_seconds

    def stalled(self, now: float) -> bool:
        if now - self.alive_at > self.patience:
            return True
        if self._longest is None:
            return False
        return now - self._epoch_at > max(5 * self.patience, 20 * self._longest)


class Streak:
    """Failures from the start of a run. A fault ends a trial sooner than training does, so the
    trials that began first must all have ended before it counts as a fault in every trial."""

    def __init__(self, arms: set[str]) -> None:
        self.failures = 0
        self._unfailed_arms = arms
        self._first: set[str] = set()
        self._failed: set[str] = set()
        self._broken = False

    def began(self, trial: Trial) -> None:
        if len(self._first) < _ENOUGH_FAILURES:
            self._first.add(trial.id)

    def ended(self, trial: Trial, *, own_fault: bool) -> None:
        """`own_fault`: it failed for a reason, such as its size, that says nothing of the rest."""
        self._broken |= trial.status != "failed"
        if own_fault:
            self._first.discard(trial.id)
        elif not self._broken:
            self.failures += 1
            self._failed.add(trial.id)
            self._unfailed_arms.discard(trial.arm)

    @property
    def hopeless(self) -> bool:
        enough = self.failures >= _ENOUGH_FAILURES and self._first <= self._failed
        return enough and not self._broken and not self._unfailed_arms
