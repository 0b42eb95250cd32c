"""Charts of the winners: how far apart they end, how they learn, and what their gradients do."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from pipeline.report.charts import Axis, Chart, Panel, Series, Style, padded, share_axis, spans
from pipeline.report.contests import Contest, Entrant, describe_conditions
from pipeline.results import Epoch

_MOST_POINTS = 200
_MOST_ROWS = 40
_FLOW_DECADES = 12
_FAINT = 1e-3
_ROLL_FRAMES = 64
_LOWEST_KEY = 21  # its MIDI note


def differences(contest: Contest) -> Chart | None:
    if len(contest.tested) < 2 or contest.task:
        return None
    leader, *rivals = shown = contest.tested[:_MOST_ROWS]
    series = [Series("intervals", leader.style, [0], [0])]
    for row, rival in enumerate(rivals, 1):
        assert rival.scores
        assert leader.scores
        gap, mean = contest.gap(rival, leader), rival.scores.mean - leader.scores.mean
        bounds = ([gap.low], [gap.high]) if gap else (None, None)
        series.append(Series("intervals", rival.style, [mean], [row], *bounds))
    rows = {float(row): entrant.name for row, entrant in enumerate(shown)}
    y = Axis(ticks=rows, limits=(len(rows) - 0.4, -0.6))
    # One very wide interval runs off the panel, and does not squash the others.
    means = np.array([line.x[0] for line in series])
    halves = means - [line.x[0] if line.low is None else line.low[0] for line in series]
    halves = np.minimum(halves, 3 * np.median(halves[1:]))
    x = Axis("nats per frame", limits=padded(min(means - halves), max(means + halves)))
    panel = Panel(f"Test NLL above {leader.name}", x, y, series)
    return Chart(data_id=contest.data_id, kind="differences", title=contest.title, panels=[panel])


def nll_against_time(contest: Contest) -> Chart | None:
    entrants = [entrant for entrant in contest.drawn if entrant.curves]
    if not entrants:
        return None
    rows = {"valid_nll": "Validation NLL", "train_nll": "Training NLL"}
    panels = []
    for field, title in rows.items():
        for x, label in (("seconds", "seconds of training"), ("updates", "updates")):
            series = over_seeds(entrants, x, field)
            y = Axis("nats per frame", limits=None if contest.task else _close_up(series))
            panels.append(Panel(title, _time_axis(label, series), y, series))
    if contest.task:
        for place, x in ((2, "seconds"), (3, "updates")):
            series = over_seeds(entrants, x, "error_rate")
            y = share_axis("sequences wrong")
            panels.append(Panel("Validation errors", panels[place].x, y, series))
        panels = panels[0::2] + panels[1::2]
    legend, note = _timed_legend(entrants)
    return Chart(
        data_id=contest.data_id,
        kind="nll-time",
        title=contest.title,
        panels=panels,
        legend=legend,
        note=note,
    )


def over_seeds(entrants: Sequence[Entrant], x: str, y: str) -> list[Series]:
    """One field of an epoch against another: the mean over each entrant's seeds, and their range.

    A seed that has stopped keeps its last value. Dropping it would make the mean jump.
    """
    found = []
    for entrant in entrants:
        seeds = [points for curve in entrant.curves if (points := _points(curve, x, y)).size]
        if seeds:
            grid = max((xs for xs, _ in seeds), key=lambda xs: xs[-1])
            grid = grid[_thinned(len(grid))]
            values = np.array([np.interp(grid, *points) for points in seeds])
            found.append(_band(entrant.style, grid, values, np.mean))
    return found


def _points(curve: list[Epoch], x: str, y: str) -> np.ndarray:
    points = np.array([(getattr(epoch, x), getattr(epoch, y)) for epoch in curve], float)
    return points[np.isfinite(points).all(axis=1)].T


def _thinned(count: int) -> np.ndarray:
    """Even steps, and more of them early on, where curves are steep and a log axis is wide."""
    steps = np.linspace(0, count - 1, _MOST_POINTS), np.geomspace(1, count, _MOST_POINTS // 4) - 1
    return np.unique(np.concatenate(steps).round().astype(int))


def _band(style: Style, x: np.ndarray, values: np.ndarray, middle: Callable) -> Series:
    spread = (values.min(axis=0), values.max(axis=0)) if len(values) > 1 else (None, None)
    return Series("curve", style, x, middle(values, axis=0), *spread)


def _time_axis(label: str, series: list[Series]) -> Axis:
    if spans([line.x[-1] for line in series], 8):
        return Axis(label, log=True)
    return Axis(label, limits=(0, 1.03 * max((line.x[-1] for line in series), default=1)))


def _close_up(series: list[Series]) -> tuple[float, float] | None:
    """Limits that show where curves end, at the cost of the first tenth of their fall."""
    if not series:
        return None
    low = min(np.min(line.y if line.low is None else line.low) for line in series)
    high = max(np.max(line.y[len(line.y) // 10 :]) for line in series)
    return padded(low, min(high + 0.15 * (high - low), max(np.max(line.y) for line in series)))


def _timed_legend(entrants: list[Entrant]) -> tuple[list[tuple[str, Style]], str]:
    """What all were timed on is said once. Where they differ, each says its own."""
    timed = {}
    for entrant in entrants:
        busiest = dict(sorted(entrant.standing.timed_on, key=lambda item: item[1]))
        timed[entrant] = " and ".join(describe_conditions(*item) for item in busiest.items())
    if len(set(timed.values())) == 1:
        return [(entrant.name, entrant.style) for entrant in entrants], timed[entrants[0]]
    legend = [(f"{entrant.name}: {text}", entrant.style) for entrant, text in timed.items()]
    return legend, "Timed under unlike conditions"


def gradient_flow(contest: Contest) -> Chart | None:
    entrants = [entrant for entrant in contest.drawn if entrant.assessments]
    sides = {"Before training": "flow_before", "After training": "flow_after"}
    series = {
        title: [_flow(entrant, field) for entrant in entrants] for title, field in sides.items()
    }
    sizes = np.concatenate([[], *(line.y for lines in series.values() for line in lines)])
    sizes = sizes[np.isfinite(sizes)]
    if not sizes.size:
        return None
    # An exploding gradient must not push the start of the others out of sight.
    start = np.nanmin([sizes.max(), *(line.y[0] for lines in series.values() for line in lines)])
    y = Axis(
        "norm of the gradient",
        log=True,
        limits=(max(sizes.min() / 2, start * 10.0**-_FLOW_DECADES), 3 * sizes.max()),
    )
    return Chart(
        data_id=contest.data_id,
        kind="gradient-flow",
        title=contest.title,
        panels=[
            Panel(title, Axis("steps back", whole=True), y, lines)
            for title, lines in series.items()
        ],
        legend=[(entrant.name, entrant.style) for entrant in entrants],
    )


def _flow(entrant: Entrant, field: str) -> Series:
    """The geometric mean over seeds. A size of zero, or one that overflowed, leaves a gap."""
    sizes = np.array([getattr(test, field) for test in entrant.assessments])
    sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, np.nan)
    steps = np.arange(sizes.shape[1])
    return _band(entrant.style, steps, sizes, lambda v, axis: np.exp(np.log(v).mean(axis)))


def reach(contest: Contest) -> list[tuple[Entrant, str, str]]:
    """How many steps back a thousandth of the gradient gets, before and after training."""

    def steps(line: Series) -> str:
        strong = np.flatnonzero(np.asarray(line.y) >= _FAINT * line.y[0])
        if not strong.size:
            return ""
        return f"{strong[-1]}+" if strong[-1] == len(line.y) - 1 else str(strong[-1])

    return [
        (entrant, steps(_flow(entrant, "flow_before")), steps(_flow(entrant, "flow_after")))
        for entrant in contest.drawn
        if entrant.assessments
    ]


def roll(contest: Contest) -> Chart | None:
    if not contest.tested:
        return None
    leader = contest.tested[0]
    test = leader.record.assessment(min(leader.confirmed, key=lambda trial: trial.score))
    if test is None or test.roll is None or test.prediction is None:
        return None
    played, predicted = test.roll[:_ROLL_FRAMES].T, test.prediction[:_ROLL_FRAMES].T.astype(float)
    keys = np.flatnonzero((played + predicted > 0.2).any(axis=1))
    low, high = (max(keys[0] - 3, 0), keys[-1] + 4) if keys.size else (0, len(played))
    played, predicted = played[low:high], predicted[low:high]
    first = _LOWEST_KEY + low
    octaves = {float(note): f"C{note // 12 - 1}" for note in range(24, 109, 12)}
    x = Axis("frame", limits=(0, played.shape[1]))
    y = Axis("key", limits=(first - 0.5, first + len(played) - 0.5), ticks=octaves)
    piece = Panel("The first test piece", x, y, image=played, ink="#333333")
    guess = dataclasses.replace(
        piece, title=f"Predicted by {leader.name}", image=predicted, ink=leader.style.colour
    )
    return Chart(data_id=contest.data_id, kind="roll", title=contest.title, panels=[piece, guess])
