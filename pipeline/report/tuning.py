"""Charts of the search: its progress, and its trials against their settings."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline.record import Trial
from pipeline.report.charts import (
    Axis,
    Chart,
    Kind,
    Panel,
    Series,
    Style,
    padded,
    share_axis,
    spans,
)
from pipeline.report.contests import Contest, by_arm
from pipeline.report.learning import over_seeds
from pipeline.report.scales import Scale, scale
from pipeline.statistics import expected_best

_REMEDIES = ("clip", "clip_threshold", "flow_weight")
_MOST_CURVES_READ = 60  # for each arm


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
    y = Axis(
        "validation NLL", limits=_limits(np.unique(np.concatenate([s.y for s in so_far])), so_far)
    )
    x = Axis("seconds of trials", log=spans([line.x[-1] for line in so_far], 8))
    panels = [Panel("Best so far", x, y, so_far)]
    if expected:
        x = Axis("trials", log=max(line.x[-1] for line in expected) > 20, whole=True)
        panels.append(Panel("Expected best", x, Axis("validation NLL"), expected))
    legend = [(entrant.name, entrant.style) for entrant in entrants]
    return _chart(contest, "search", panels, legend)


def clipping(contest: Contest) -> Chart | None:
    panels = [panel for key in _REMEDIES if (panel := _slice(contest, key))]
    if shares := _scatter(contest, "clip_threshold", _clipped_share(contest)):
        y = share_axis("share of updates")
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
                y = share_axis("share of updates")
            panels.append(Panel(title, Axis("epoch", whole=True), y, series))
    return _chart(contest, "clipping", panels)


def settings(contest: Contest) -> Chart | None:
    keys = [key for key in _searched_keys(contest) if key not in _REMEDIES]
    return _chart(contest, "settings", [p for key in keys if (p := _slice(contest, key))])


def divergence(contest: Contest) -> Chart | None:
    if not any(entrant.standing.counts.get("diverged") for entrant in contest.entrants):
        return None
    keys = dict.fromkeys(["learning_rate", *_REMEDIES, *_searched_keys(contest)])
    panels = [_rates(key, found.binned()) for key in keys if (found := scale(contest, key))]
    if not contest.drawn:  # no other figure shows how badly they went
        last = {
            t.id: e.record.curve(t)[-1:] for e in contest.entrants for t in _sampled(e.searched)
        }
        nlls = {id: end[0].train_nll for id, end in last.items() if end and end[0].train_nll > 0}
        if scatter := _scatter(contest, "learning_rate", lambda trial: nlls.get(trial.id)):
            y = Axis("nats per frame", log=True)
            panels.append(Panel("Training NLL at the end", scatter[0], y, scatter[1]))
    return _chart(contest, "divergence", panels)


def _rates(key: str, bins: Scale) -> Panel:
    series = []
    for style, shift, trials in bins.arms(spread=0.5):
        outcomes = defaultdict(list)
        for trial in trials:
            outcomes[bins.places[trial.id] + shift].append(trial.status == "diverged")
        xs = sorted(outcomes)
        series.append(Series("estimates", style, xs, [float(np.mean(outcomes[x])) for x in xs]))
    return Panel(f"Diverged, by {key}", bins.axis, share_axis("share of search trials"), series)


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


def _slice(contest: Contest, key: str) -> Panel | None:
    def nll(trial: Trial) -> float | None:
        return math.inf if trial.status == "diverged" else trial.valid_nll

    if not (scatter := _scatter(contest, key, nll)):
        return None
    x, series = scatter
    nlls = np.concatenate([[], *(line.y for line in series if line.kind != "winners")])
    if not nlls.size:
        return None
    y = Axis("validation NLL", limits=_limits(nlls, [s for s in series if s.kind == "trials"]))
    return Panel(f"NLL by {key}", x, y, series)


def _limits(values: np.ndarray, series: list[Series]) -> tuple[float, float]:
    """Shows the best of each series and the better half of the values, and leaves out wild ones."""
    low, bulk = values.min(), np.median(values)
    top = max([bulk, *(np.min(line.y) for line in series)])
    return padded(low, min(values.max(), top + 1.5 * (top - low)))


def _scatter(
    contest: Contest, key: str, measure: Callable[[Trial], float | None]
) -> tuple[Axis, list[Series]] | None:
    """Search trials against one setting. An infinite measure marks a diverged trial."""
    if not (found := scale(contest, key)):
        return None
    winners = {
        e.standing.winner.id for e in contest.entrants if e.standing.winner and e.searched[1:]
    }
    series = []
    for style, shift, trials in found.arms():
        points: dict[Any, list[tuple[float, float]]] = defaultdict(list)
        for trial in trials:
            if (y := measure(trial)) is not None:
                kind = "pruned" if trial.status == "pruned" else "trials"
                point = found.places[trial.id] + shift, y
                points["diverged" if y == math.inf else kind].append(point)
                if trial.id in winners:
                    points["winners"].append(point)
        for kind, pairs in points.items():
            xs, ys = zip(*pairs, strict=True)
            series.append(Series(kind, style, xs, () if kind == "diverged" else ys))
    return (found.axis, series) if series else None


def _clipped_share(contest: Contest) -> Callable[[Trial], float | None]:
    """Over all of a trial's epochs."""
    record, chosen = contest.entrants[0].record, set[str]()
    for entrants in by_arm(contest.entrants).values():
        trials = [t for entrant in entrants for t in entrant.searched if t.status != "diverged"]
        chosen.update(trial.id for trial in _sampled(trials))

    def share(trial: Trial) -> float | None:
        curve = record.curve(trial) if trial.id in chosen else []
        return sum(epoch.clipped_fraction for epoch in curve) / len(curve) if curve else None

    return share


def _sampled(trials: list[Trial]) -> list[Trial]:
    """An even sample of a long search, since each curve is a file to read."""
    return trials[:: math.ceil(len(trials) / _MOST_CURVES_READ) or 1]
