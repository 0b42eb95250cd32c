"""Lays search trials out along the axis of one setting."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.record import Trial
from pipeline.report.charts import Axis, Style, spans
from pipeline.report.contests import Contest, Entrant, by_arm
from pipeline.report.wording import number
from pipeline.study import as_text, dotted

_MOST_CATEGORIES = 6
_BINS = 4
_IDLE = object()


@dataclass(frozen=True)
class Scale:
    axis: Axis
    entrants: list[Entrant]
    places: dict[str, float]  # by trial id; only those in which the setting acts
    categorical: bool = False
    zero: float | None = None  # where "off" lies on a logarithmic axis

    def arms(self, spread: float = 1) -> Iterator[tuple[Style, float, list[Trial]]]:
        """Each arm's trials, and the shift that sets them beside the others' in a category."""
        arms = {
            style: trials
            for (_, style), entrants in by_arm(self.entrants).items()
            if (trials := [t for e in entrants for t in e.searched if t.id in self.places])
        }
        step = spread * min(0.14, 0.7 / len(arms)) * self.categorical
        for nth, (style, trials) in enumerate(arms.items()):
            yield style, step * (nth - (len(arms) - 1) / 2), trials

    def binned(self) -> "Scale":
        """With each trial at the middle of one of a few equal bins."""
        if self.categorical:
            return self
        moved = {id: place for id, place in self.places.items() if place != self.zero}
        space = np.geomspace if self.axis.log else np.linspace
        marks = space(min(moved.values()), max(moved.values()), 2 * _BINS + 1)
        middles = marks[1::2][np.searchsorted(marks[2:-1:2], list(moved.values()))]
        return dataclasses.replace(
            self, places=self.places | dict(zip(moved, middles, strict=True))
        )


def scale(contest: Contest, key: str) -> Scale | None:
    """None if the setting has the same value in all the trials."""
    entrants = _concerned(contest.entrants, key)
    trials = (trial for e in entrants for trial in e.searched if trial.status != "failed")
    values = {trial.id: value for trial in trials if (value := _value(trial, key)) is not _IDLE}
    distinct = {as_text(value): value for value in values.values()}
    if len(distinct) < 2:
        return None
    ranges = [entrant.standing.search.description.get(key) for entrant in entrants]
    kinds = {kind for each in ranges if isinstance(each, dict) for kind in each}
    numeric = all(type(value) in (int, float) for value in distinct.values())
    if not numeric or (kinds <= {"choice"} and len(distinct) <= _MOST_CATEGORIES):
        names = sorted(distinct, key=distinct.__getitem__ if numeric else None)
        axis = Axis(key, limits=(-0.5, len(names) - 0.5), ticks=dict(enumerate(names)))
        places = {id: float(names.index(as_text(value))) for id, value in values.items()}
        return Scale(axis, entrants, places, categorical=True)

    positive = [value for value in distinct.values() if value > 0]
    log = kinds & {"log_uniform", "log_integer"} or (kinds <= {"choice"} and spans(positive, 30))
    if not log or min(distinct.values()) < 0:
        return Scale(Axis(key, whole="integer" in kinds), entrants, values)
    if len(positive) == len(distinct):
        return Scale(Axis(key, log=True), entrants, values)
    low, high = math.floor(math.log10(min(positive))), math.ceil(math.log10(max(positive)))
    step = math.ceil((high - low + 1) / 5)
    zero = 10.0 ** (low - step)
    ticks = {zero: "0"} | {10.0**power: number(10.0**power) for power in range(low, high + 1, step)}
    places = {id: value or zero for id, value in values.items()}
    return Scale(Axis(key, log=True, ticks=ticks), entrants, places, zero=zero)


def _concerned(entrants: list[Entrant], key: str) -> list[Entrant]:
    if key.startswith("cell."):  # an option of that name means something else in another cell
        return [e for e in entrants if any(key in trial.params for trial in e.searched)]
    if key == "flow_weight":  # a cell that never had the regulariser says nothing about it
        cells = {_cell(t) for e in entrants for t in e.searched if t.config.get(key)}
        return [e for e in entrants if any(_cell(trial) in cells for trial in e.searched)]
    return entrants


def _cell(trial: Trial) -> str:
    return trial.config["cell"]["name"]


def _value(trial: Trial, key: str) -> Any:
    """The setting, drawn or fixed."""
    if key in trial.params:
        return trial.params[key]
    if key == "cell":
        return _cell(trial)
    return (dotted(trial.config) if key.startswith("cell.") else trial.config).get(key, _IDLE)
