"""Charts of the search: its progress, and its trials against their settings."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline.record import Trial
from pipeline.report.charts import Axis, Chart, Kind, Panel, Series, Style, padded, spans
from pipeline.report.contests import Contest, Entrant, by_arm
from pipeline.report.learning import over_seeds
from pipeline.statistics import expected_best
from pipeline.study import as_text, dotted

_REMEDIES = ("clip", "clip_threshold", "flow_weight")
_MOST_CURVES_READ = 60  # for each arm
_MOST_CATEGORIES = 6
_BINS = 4


def search_progress(contest: Contest) -> Chart | None:
    entrants = [entrant for entrant in contest.drawn if len(entrant.searched) > 1]
    so_far, expected = [], []
    for entrant in entrants:
        trials = sorted(entrant.searched, key=lambda trial: trial.ended or 0)
        nlls = np.array([t.valid_nll if t.status == "complete" else np.inf for t in trials], float)
        best, spent = np.minimum.accumulate(nlls), np.cumsum([t.seconds for t in trials])
        found = np.isfinite(best)
        so_far.append(Series("steps", entrant.style, spent[found], best[found]))
        search = entrant.standing.search
        if search.sampler == "random" and search.pruner == "none":  # so draws are independent
            draws = nlls[[trial.status != "failed" for trial in trials]]
            budgets = np.unique(np.geomspace(1, len(draws), 60).round())
            expected.append(Series("curve", entrant.style, budgets, expected_best(draws, budgets)))
    if not so_far:
        return None
    y = Axis("validation NLL", limits=_limits(np.concatenate([s.y for s in so_far]), so_far))
    x = Axis("seconds of trials", log=spans([line.x[-1] for line in so_far], 8))
    panels = [Panel("Best so far", x, y, so_far)]
    if expected:
        x = Axis("trials", log=max(line.x[-1] for line in expected) > 20)
        panels.append(Panel("Expected best", x, Axis("validation NLL"), expected))
    legend = [(entrant.name, entrant.style) for entrant in entrants]
    return _chart(contest, "search", panels, legend)


def clipping(contest: Contest) -> Chart | None:
    panels = [panel for key in _REMEDIES if (panel := _slice(contest, key))]
    if shares := _scatter(contest, "clip_threshold", _clipped_share(contest)):
        y = Axis("share of updates", limits=(-0.04, 1.04), percent=True)
        panels.append(Panel("Clipped, by threshold", shares[0], y, shares[1]))
    clipped = [entrant for entrant in contest.drawn if entrant.basis[0].config["clip"] != "none"]
    winners = (
        ("Winners' clipped updates", "clipped_fraction", clipped),
        ("Winners' gradient norm", "grad_norm", contest.drawn),
        ("Winners' flow penalty", "flow_penalty", contest.drawn),
    )
    for title, field, entrants in winners:
        if series := over_seeds(entrants, "epoch", field):
            y = Axis("mean of the epoch", log=spans(np.concatenate([s.y for s in series]), 8))
            if field == "clipped_fraction":
                y = Axis("share of updates", limits=(-0.04, 1.04), percent=True)
            panels.append(Panel(title, Axis("epoch"), y, series))
    return _chart(contest, "clipping", panels)


def settings(contest: Contest) -> Chart | None:
    keys = [key for key in _searched_keys(contest) if key not in _REMEDIES]
    return _chart(contest, "settings", [p for key in keys if (p := _slice(contest, key))])


def divergence(contest: Contest) -> Chart | None:
    trials = [t for entrant in contest.entrants for t in entrant.searched if t.status != "failed"]
    if not any(trial.status == "diverged" for trial in trials):
        return None
    panels = []
    for key in dict.fromkeys(["learning_rate", *_REMEDIES, *_searched_keys(contest)]):
        if not (scale := _scale(contest, key)):
            continue
        axis, place = _binned(*scale, trials)
        arms, series = by_arm(contest.entrants), []
        for nth, ((_, style), entrants) in enumerate(arms.items()):
            outcomes = defaultdict(list)
            for trial in (t for entrant in entrants for t in entrant.searched):
                if trial.status != "failed" and (x := place(trial)) is not None:
                    outcomes[x].append(trial.status == "diverged")
            xs, shift = sorted(outcomes), _dodge(nth, len(arms)) / 2
            rates = [float(np.mean(outcomes[x])) for x in xs]
            series.append(Series("estimates", style, [x + shift for x in xs], rates))
        y = Axis("share of search trials", limits=(-0.05, 1.05), percent=True)
        panels.append(Panel(f"Diverged, by {key}", dataclasses.replace(axis, label=""), y, series))
    return _chart(contest, "divergence", panels)


def _chart(
    contest: Contest, kind: Kind, panels: list[Panel], legend: list[tuple[str, Style]] | None = None
) -> Chart | None:
    if not panels:
        return None
    legend = legend or list(by_arm(contest.entrants))
    return Chart(
        data_id=contest.data_id, kind=kind, title=contest.title, panels=panels, legend=legend
    )


def _searched_keys(contest: Contest) -> list[str]:
    """The learning rate first, as it tends to matter most."""
    keys = (key for entrant in contest.entrants for t in entrant.searched for key in t.params)
    return sorted(dict.fromkeys(keys), key=lambda key: key != "learning_rate")


def _value(trial: Trial, key: str) -> Any:
    """The setting, drawn or fixed, or `...` where it does not act."""
    if key in trial.params or key == "cell":
        return trial.params.get(key, ...)
    return (dotted(trial.config) if key.startswith("cell.") else trial.config).get(key, ...)


Place = Callable[[Trial], float | None]


def _scale(contest: Contest, key: str) -> tuple[Axis, Place] | None:
    """An axis for a setting that varies, and each trial's place on it."""
    entrants = contest.entrants
    if key.startswith("cell."):  # an option of that name means something else in another cell
        entrants = [e for e in entrants if any(key in trial.params for trial in e.searched)]
    values = {t.id: v for e in entrants for t in e.searched if (v := _value(t, key)) is not ...}
    distinct = {as_text(value): value for value in values.values()}
    if len(distinct) < 2:
        return None
    ranges = [entrant.standing.search.description.get(key) for entrant in entrants]
    kinds = {next(iter(each)) for each in ranges if isinstance(each, dict) and each}
    numeric = all(type(value) in (int, float) for value in distinct.values())
    if not numeric or (kinds <= {"choice"} and len(distinct) <= _MOST_CATEGORIES):
        order = sorted(distinct, key=distinct.__getitem__ if numeric else None)
        places = {id: float(order.index(as_text(value))) for id, value in values.items()}
        ticks = {float(place): text for place, text in enumerate(order)}
        return Axis(key, limits=(-0.5, len(order) - 0.5), ticks=ticks), lambda t: places.get(t.id)
    positive = [value for value in distinct.values() if value > 0]
    log = any(kind.startswith("log_") for kind in kinds) or spans(positive, 300) * (
        "uniform" not in kinds
    )
    if not log or min(distinct.values()) < 0:
        return Axis(key), lambda trial: values.get(trial.id)
    if len(positive) == len(distinct):
        return Axis(key, log=True), lambda trial: values.get(trial.id)
    # Zero, which is "off", gets a place of its own to the left of the others.
    low, high = math.floor(math.log10(min(positive))), math.ceil(math.log10(max(positive)))
    step = math.ceil((high - low + 1) / 5)
    zero = 10.0 ** (low - step)
    ticks = {zero: "0"} | {10.0**power: f"{10.0**power:g}" for power in range(low, high + 1, step)}
    places = {id: value or zero for id, value in values.items()}
    return Axis(key, log=True, ticks=ticks), lambda trial: places.get(trial.id)


def _binned(axis: Axis, place: Place, trials: list[Trial]) -> tuple[Axis, Place]:
    """A continuous axis as a few bins of equal width."""
    if axis.limits:
        return axis, place
    zero = min(axis.ticks) if axis.ticks else None
    xs = [x for trial in trials if (x := place(trial)) not in (None, zero)] or [1.0]
    edges = (np.geomspace if axis.log else np.linspace)(min(xs), max(xs), _BINS + 1)
    ticks = {-1.0: "0"} if zero else {}
    ticks |= {float(n): f"{edges[n]:.2g}\N{EN DASH}{edges[n + 1]:.2g}" for n in range(_BINS)}

    def bin_of(trial: Trial) -> float | None:
        x = place(trial)
        return None if x is None else -1.0 if x == zero else float(np.searchsorted(edges[1:-1], x))

    return Axis(axis.label, limits=(min(ticks) - 0.5, _BINS - 0.5), ticks=ticks), bin_of


def _dodge(nth: int, arms: int) -> float:
    return min(0.14, 0.7 / arms) * (nth - (arms - 1) / 2)


def _slice(contest: Contest, key: str) -> Panel | None:
    def nll(trial: Trial) -> float | None:
        return math.inf if trial.status == "diverged" else trial.valid_nll

    if not (scatter := _scatter(contest, key, nll)):
        return None
    x, series = scatter
    nlls = np.concatenate([[], *(line.y for line in series if line.kind != "winners")])
    if not nlls.size:
        return Panel(key, dataclasses.replace(x, label=""), Axis(ticks={}), series)
    y = Axis("validation NLL", limits=_limits(nlls, [s for s in series if s.kind == "trials"]))
    return Panel(f"NLL by {key}", dataclasses.replace(x, label=""), y, series)


def _limits(values: np.ndarray, series: list[Series]) -> tuple[float, float]:
    """Shows the best of each series and the bulk of the values, but not a few wild ones."""
    low, bulk = values.min(), np.quantile(values, 0.75)
    top = max([bulk, *(np.min(line.y) for line in series)])
    return padded(low, min(values.max(), top + 1.5 * (top - low)))


def _scatter(
    contest: Contest, key: str, measure: Callable[[Trial], float | None]
) -> tuple[Axis, list[Series]] | None:
    """Search trials against one setting. An infinite measure marks a diverged trial."""
    if not (scale := _scale(contest, key)):
        return None
    (axis, place), arms, series = scale, by_arm(contest.entrants), []
    for nth, ((_, style), entrants) in enumerate(arms.items()):
        shift = _dodge(nth, len(arms)) if axis.limits else 0
        points: dict[Any, list[tuple[float, float]]] = defaultdict(list)
        for entrant in entrants:
            for trial in entrant.searched:
                x, y = place(trial), measure(trial)
                if x is None or y is None or trial.status == "failed":
                    continue
                kind = "trials" if trial.status == "complete" else "pruned"
                points["diverged" if y == math.inf else kind].append((x + shift, y))
                if trial is entrant.standing.winner and len(entrant.searched) > 1:
                    points["winners"].append((x + shift, y))
        for kind, pairs in points.items():
            xs, ys = zip(*pairs, strict=True)
            series.append(Series(kind, style, xs, () if kind == "diverged" else ys))
    return (axis, series) if series else None


def _clipped_share(contest: Contest) -> Callable[[Trial], float | None]:
    """Over a trial's epochs. A long search is sampled evenly, since each curve is a file."""
    chosen: dict[str, Entrant] = {}
    for entrants in by_arm(contest.entrants).values():
        trials = [(t.id, e) for e in entrants for t in e.searched if t.status != "diverged"]
        chosen |= trials[:: math.ceil(len(trials) / _MOST_CURVES_READ) or 1]

    def share(trial: Trial) -> float | None:
        if trial.id not in chosen or "clip_threshold" not in trial.config:
            return None
        curve = chosen[trial.id].record.curve(trial)
        return sum(epoch.clipped_fraction for epoch in curve) / len(curve) if curve else None

    return share
