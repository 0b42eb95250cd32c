"""Charts of each arm's result against a swept value."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pipeline.report.charts import Axis, Chart, Kind, Panel, Series, Style, share_axis, spans
from pipeline.report.contests import Contest, Entrant, by_arm, in_plan_order, labelled
from pipeline.study import as_text

Result = tuple[float, float, float]  # a value, and the ends of its bar
Measure = Callable[[Entrant], Result | None]


def sweep(contests: list[Contest]) -> Chart | None:
    """For the contests of one data set."""
    tested = any(contest.tested for contest in contests)

    def nll(entrant: Entrant) -> Result | None:
        nlls = [trial.test_nll if tested else trial.valid_nll for trial in entrant.basis]
        known = [nll for nll in nlls if nll is not None]
        return (sum(known) / len(known), min(known), max(known)) if known else None

    title = "Test NLL" if tested else "Validation NLL"
    return _chart(contests, "sweep", _panels(contests, title, Axis("nats per frame"), nll))


def success(contests: list[Contest]) -> Chart | None:
    """For the contests of one generated task."""
    if not contests[0].task:
        return None

    def share(entrant: Entrant) -> Result | None:
        if not entrant.seeds_tried:
            return None
        solved = (entrant.standing.solved or 0) / entrant.seeds_tried
        return solved, solved, solved

    def updates(entrant: Entrant) -> Result | None:
        counts = [t.updates_to_solve for t in entrant.confirmed if t.updates_to_solve is not None]
        median = entrant.standing.updates_to_solve
        return (median, min(counts), max(counts)) if counts and median else None

    shares = share_axis("share of seeds")
    lengths = {e: c.data.source.get("length") for c in contests for e in c.entrants}

    def at(entrant: Entrant) -> dict[str, Any]:
        return {"data.length": lengths[entrant], **entrant.standing.search.at}

    panels = _panels(contests, "Solved", shares, share, at)
    panels += _panels(contests, "Updates to solve", Axis("updates", log=True), updates, at)
    return _chart(contests, "success", panels)


def _chart(contests: list[Contest], kind: Kind, panels: list[Panel]) -> Chart | None:
    if not panels:
        return None
    legend = list(by_arm([entrant for contest in contests for entrant in contest.entrants]))
    first = contests[0]
    return Chart(data_id=first.data_id, kind=kind, title=first.label, panels=panels, legend=legend)


def _panels(
    contests: list[Contest],
    title: str,
    y: Axis,
    measure: Measure,
    at: Callable[[Entrant], dict[str, Any]] = lambda entrant: entrant.standing.search.at,
) -> list[Panel]:
    """An entrant goes on the axis of one of its swept keys: the length, or else the one with most
    values. There is a panel for each such key and each combination of the other keys' values."""
    entrants = in_plan_order([entrant for contest in contests for entrant in contest.entrants])
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in (item for entrant in entrants for item in at(entrant).items()):
        values[key][as_text(value)] = value
    groups: dict[tuple[str, str], list[Entrant]] = defaultdict(list)
    for entrant in filter(at, entrants):
        key = max(at(entrant), key=lambda key: (key == "data.length", len(values[key])))
        others = {k: v for k, v in at(entrant).items() if k != key}
        groups[key, labelled(f"{title} at" if others else title, others)].append(entrant)
    # An arm that the sweep cannot act on is a level line, where all are on the same data.
    unswept = [entrant for entrant in entrants if not at(entrant) and len(contests) == 1]
    panels = []
    for (key, heading), members in groups.items():
        x, places = _axis(key, values[key])
        arms, series = by_arm(members), []
        for nth, ((_, style), points) in enumerate(arms.items()):
            shift = 0.012 * (nth - (len(arms) - 1) / 2)  # so that equal results can both be seen
            results = [(places[as_text(at(e)[key])], r) for e in points if (r := measure(e))]
            series += _estimates(style, x, shift, results)
        if series:
            for entrant in unswept:
                if result := measure(entrant):
                    series.append(Series("level", entrant.style, y=result[:1]))
            panels.append(Panel(heading, x, y, series))
    return panels


def _estimates(
    style: Style, x: Axis, shift: float, results: list[tuple[float, Result]]
) -> list[Series]:
    if not results or not x.limits:
        return []
    left, right = x.limits
    places, rows = zip(*sorted(results), strict=True)
    moved = [p * (right / left) ** shift if x.log else p + shift * (right - left) for p in places]
    return [Series("estimates", style, moved, *zip(*rows, strict=True))]


def _axis(key: str, values: dict[str, Any]) -> tuple[Axis, dict[str, float]]:
    """The axis, and the place on it of each value's text."""
    numeric = all(type(value) in (int, float) for value in values.values())
    places = {text: float(v if numeric else n) for n, (text, v) in enumerate(values.items())}
    low, high = min(places.values()), max(places.values())
    axis = Axis(key.removeprefix("data."), ticks={place: text for text, place in places.items()})
    if numeric and spans([low, high], 6):
        margin = (high / low) ** 0.1
        return dataclasses.replace(axis, log=True, limits=(low / margin, high * margin)), places
    margin = 0.1 * (high - low) or 1
    return dataclasses.replace(axis, limits=(low - margin, high + margin)), places
