"""A record, arranged for comparison: the searches on the same data, best first."""

import dataclasses
import itertools
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.record import DataEntry, Record, Standing, Trial, leaderboard
from pipeline.report.charts import Style, arm_style
from pipeline.report.wording import counted
from pipeline.results import Assessment, Conditions, Epoch
from pipeline.statistics import Difference, Scores, difference
from pipeline.study import as_text

_MOST_LINES = 9


@dataclass(frozen=True, eq=False)
class Entrant:
    """One search: an arm, at one sweep point."""

    name: str  # unique within its contest
    style: Style
    standing: Standing
    record: Record

    @property
    def arm(self) -> str:
        return self.standing.search.arm

    @cached_property
    def searched(self) -> list[Trial]:
        """The search trials that have ended."""
        trials = self.record.trials_of(self.standing.search, "search")
        return [trial for trial in trials if trial.status != "running"]

    @cached_property
    def confirmed(self) -> list[Trial]:
        return [trial for trial in self.standing.confirms if trial.status == "complete"]

    @property
    def basis(self) -> list[Trial]:
        """The trials that the standing's figures come from."""
        winner = self.standing.winner
        return self.confirmed or ([winner] if winner and not self.standing.diverged else [])

    @property
    def seeds_tried(self) -> int:
        return self.standing.seeds + self.standing.diverged

    @cached_property
    def curves(self) -> list[list[Epoch]]:
        return [curve for curve in map(self.record.curve, self.basis) if curve]

    @cached_property
    def assessments(self) -> list[Assessment]:
        return [test for test in map(self.record.assessment, self.confirmed) if test]

    @cached_property
    def scores(self) -> Scores | None:
        if not self.assessments:
            return None
        piece_nll = np.stack([test.piece_nll for test in self.assessments])
        return Scores(piece_nll, self.assessments[0].piece_frames)


@dataclass(frozen=True, eq=False)
class Contest:
    """The searches whose NLLs compare. A sweep over a data option gives one for each value."""

    data_id: str
    data: DataEntry
    label: str  # the data's, without the sweep point
    title: str
    entrants: list[Entrant]  # the best by validation first

    @property
    def task(self) -> bool:
        return self.data.domain == "task"

    @cached_property
    def tested(self) -> list[Entrant]:
        """Those with a test NLL. The first is the leader."""
        return [entrant for entrant in self.entrants if entrant.scores]

    @cached_property
    def drawn(self) -> list[Entrant]:
        """Those that get a line, in the plan's order: all, or else each arm's best point."""
        chosen = [entrant for entrant in self.entrants if entrant.basis]
        if len(chosen) > _MOST_LINES:
            chosen = best_points(chosen)
        return in_plan_order(chosen)

    @property
    def thinned(self) -> bool:
        return len(self.drawn) < sum(bool(entrant.basis) for entrant in self.entrants)

    def gap(self, entrant: Entrant, leader: Entrant) -> Difference | None:
        """How much higher the entrant's test NLL is than the leader's."""
        assert entrant.scores
        assert leader.scores
        return difference(entrant.scores, leader.scores, len(self.entrants))


def contests(record: Record) -> list[Contest]:
    standings = leaderboard(record)
    arms = dict.fromkeys(search.arm for search in record.searches.values() if not search.set_aside)
    styles = {arm: arm_style(place) for place, arm in enumerate(arms)}
    found = []
    for data_id, members in itertools.groupby(standings, lambda s: s.search.data_id):
        group = list(members)
        point = _data_point(group)
        entrants, lines = [], Counter[str]()
        for standing in group:
            search = standing.search
            name = labelled(search.arm, {k: v for k, v in search.at.items() if k not in point})
            style = dataclasses.replace(styles[search.arm], dash=lines[search.arm])
            entrants.append(Entrant(name, style, standing, record))
            lines[search.arm] += 1
        label = group[0].search.data
        found.append(
            Contest(data_id, record.data[data_id], label, labelled(label, point), entrants)
        )
    return found


def by_data(everything: list[Contest]) -> list[list[Contest]]:
    """The contests of each data set, at all its sweep points."""
    labels = dict.fromkeys(contest.label for contest in everything)
    return [[contest for contest in everything if contest.label == label] for label in labels]


def best_points(entrants: list[Entrant]) -> list[Entrant]:
    """Each arm's best by validation, still in order. A confirmed result goes before any other."""
    best: dict[str, Entrant] = {}
    for entrant in sorted(entrants, key=lambda entrant: not entrant.confirmed):
        best.setdefault(entrant.arm, entrant)
    return [entrant for entrant in entrants if best[entrant.arm] is entrant]


def in_plan_order(entrants: list[Entrant]) -> list[Entrant]:
    places = {id: place for place, id in enumerate(entrants[0].record.searches)} if entrants else {}
    return sorted(entrants, key=lambda entrant: places[entrant.standing.search.id])


def by_arm(entrants: list[Entrant]) -> dict[tuple[str, Style], list[Entrant]]:
    """Each arm's name and style, as a legend takes them, with its searches."""
    arms: dict[tuple[str, Style], list[Entrant]] = {}
    for entrant in in_plan_order(entrants):
        key = entrant.arm, dataclasses.replace(entrant.style, dash=0)
        arms.setdefault(key, []).append(entrant)
    return arms


def labelled(name: str, at: dict[str, Any]) -> str:
    return " ".join([name, *(f"{key}={as_text(value)}" for key, value in at.items())])


def describe_conditions(conditions: Conditions, shared_by: int) -> str:
    threads = counted(conditions.threads, "thread")
    sharing = f", {shared_by} trials at once" if shared_by > 1 else ""
    device = f"{conditions.device} ({conditions.instruction_set})"
    return f"{device}, {conditions.scan} scan, {threads}{sharing}"


def _data_point(group: list[Standing]) -> dict[str, Any]:
    """The swept data options that set this contest apart from the others on its data."""
    items = [item for s in group for item in s.search.at.items() if item[0].startswith("data.")]
    return {key: value for key, value in items if all(v == value for k, v in items if k == key)}
