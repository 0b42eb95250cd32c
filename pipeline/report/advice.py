"""Reasons to doubt a result, and what to change in the next study."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from lightning_modules.errors import SettingError
from pipeline.record import Trial
from pipeline.report.contests import Contest, Entrant
from pipeline.report.wording import counted, number
from pipeline.study import dotted
from pipeline.study.space import build

_EDGE = 0.05  # of a range, on its own scale
_LATE = 0.95  # of the epochs allowed
_FEW_SEEDS = 5


@dataclass(frozen=True)
class Advice:
    problem: str
    remedy: str
    cases: list[tuple[Entrant, str]]  # each with its details


def advice(contest: Contest) -> list[Advice]:
    """The gravest first."""
    checks = [
        (_failed, "Trials failed.", "Each failed trial's folder has the error in full."),
        (_diverged, "Mostly diverged.", "Lower the learning rates, or clip by norm."),
        (_unstable, "The winner diverged on other seeds.", "Lower its learning rate, or clip it."),
        (_no_better, "No better than a trivial baseline.", "Train longer, or widen the search."),
        (_still_improving, "Still improving at the last epoch.", "Raise epochs."),
        (_at_edge, "The winner is at the edge of a range.", "Widen it: the best may lie beyond."),
        (
            _unclear,
            "Too few seeds to settle a gap.",
            f"Raise confirm.seeds to {_FEW_SEEDS} or more.",
        ),
        (_short, "Fewer trials than other arms had.", "Run the study on, to even the budgets."),
    ]
    found = [
        Advice(
            problem,
            remedy,
            [(e, ", ".join(d)) for e in contest.entrants if (d := [*check(contest, e)])],
        )
        for check, problem, remedy in checks
    ]
    return [each for each in found if each.cases]


def _failed(contest: Contest, entrant: Entrant) -> Iterator[str]:
    trials = [*entrant.searched, *entrant.standing.confirms]
    errors = Counter(trial.error or "" for trial in trials if trial.status == "failed")
    for error, _ in errors.most_common(1):
        yield f"{counted(errors.total(), 'trial')}, as with: {error[:300]}"


def _diverged(contest: Contest, entrant: Entrant) -> Iterator[str]:
    rates = [t.config["learning_rate"] for t in entrant.searched if t.status == "diverged"]
    if 2 * len(rates) > len(entrant.searched):
        yield f"{len(rates)} of {counted(len(entrant.searched), 'trial')}"
        yield f"at learning rates from {number(min(rates))}"


def _unstable(contest: Contest, entrant: Entrant) -> Iterator[str]:
    if entrant.standing.diverged:
        yield f"{entrant.standing.diverged} of {counted(entrant.seeds_tried, 'seed')}"


def _no_better(contest: Contest, entrant: Entrant) -> Iterator[str]:
    test, baselines = entrant.standing.test_nll, contest.data.baselines
    if test and baselines and not contest.task:
        name = min(baselines, key=baselines.__getitem__)
        if test.mean >= baselines[name]:
            yield f"{test.mean:.2f}, against {baselines[name]:.2f} for {name}"


def _still_improving(contest: Contest, entrant: Entrant) -> Iterator[str]:
    def late(trial: Trial) -> bool:
        if contest.task:  # an unsolved task's NLL wanders, so its best epoch is anywhere
            return trial.updates_to_solve is None and _falling(entrant, trial)
        return (trial.best_epoch or 0) > _LATE * trial.config["epochs"]

    if 2 * sum(map(late, entrant.basis)) > len(entrant.basis):
        yield counted(entrant.basis[0].config["epochs"], "epoch")


def _falling(entrant: Entrant, trial: Trial) -> bool:
    errors = [epoch.error_rate or 0 for epoch in entrant.record.curve(trial)]
    return len(errors) > 1 and errors[-1] < 0.9 * min(errors[: len(errors) * 3 // 4])


def _at_edge(contest: Contest, entrant: Entrant) -> Iterator[str]:
    winner = entrant.standing.winner
    if winner is None or len(entrant.searched) < 2:
        return
    if contest.task and winner.updates_to_solve is None:  # it won by chance
        return
    for key, value in winner.params.items():
        ((kind, values),) = entrant.standing.search.description[key].items()
        if any(type(each) not in (int, float) for each in values):
            continue
        low, high = min(values), max(values)
        if kind == "choice" and len(values) < 3:
            continue
        scale = math.log if kind.startswith("log_") else float
        place = (scale(value) - scale(low)) / (scale(high) - scale(low))
        margin = 0 if kind == "choice" else _EDGE
        for end, distance, outward in ((low, place, -1), (high, 1 - place, 1)):
            step = 1 if isinstance(end, int) else 1e-6 * (abs(end) or 1)
            if distance <= margin and _allowed(winner, key, end + outward * step):
                yield f"{key} is {number(value)} (range {number(low)} to {number(high)})"


def _allowed(trial: Trial, key: str, value: float) -> bool:
    """No range can be widened past a setting's own bounds, as to a dropout under 0."""
    if key.startswith("cell."):
        key = f"cell.{key.rpartition('.')[2]}"
    try:
        build(dotted(trial.config) | {key: value})
    except SettingError:
        return False
    return True


def _unclear(contest: Contest, entrant: Entrant) -> Iterator[str]:
    if contest.task or entrant not in contest.tested[1:]:
        return
    leader = contest.tested[0]
    gap, seeds = contest.gap(entrant, leader), min(entrant.seeds_tried, leader.seeds_tried)
    if seeds < _FEW_SEEDS and not (gap and gap.clear):
        yield counted(seeds, "seed")


def _short(contest: Contest, entrant: Entrant) -> Iterator[str]:
    most = max(len(each.searched) for each in contest.entrants)
    if entrant.standing.search.trials > 1 and len(entrant.searched) < most:
        yield f"{len(entrant.searched)} against {most}"
