"""The leaderboard, and the commands to type next."""

import itertools
import os
import shlex
from collections import Counter
from pathlib import Path

from pipeline.record import DataEntry, Record, Standing, leaderboard
from pipeline.study import as_text
from pipeline.terminal import duration, say, table
from pipeline.workspace import DEFAULT_WORKSPACE, workspace_of

_HEADER = (
    *("arm", "solved", "updates", "test NLL", "95% interval", "valid NLL", "seeds"),
    *("width", "parameters", "time", "search trials"),
)
_STATES = ("complete", "pruned", "diverged", "failed", "running")


def print_standings(record: Record) -> list[Standing]:
    standings = leaderboard(record)
    say(f"{record.name}: {record.state}, {_progress(record, standings)}")
    for _, group in itertools.groupby(standings, lambda s: (s.search.data, s.search.data_id)):
        rivals = list(group)
        search = rivals[0].search
        swept = [f"{k}={as_text(v)}" for k, v in search.at.items() if k.startswith("data.")]
        say("\n" + " ".join([search.data, *swept]) + _baseline(record.data[search.data_id]))
        table(_HEADER, [_row(standing, record.state) for standing in rivals])
        if len({timing for standing in rivals for timing in standing.timed_on}) > 1:
            say("Times were taken on unlike devices, scan paths or loads, and do not compare.")
    if any(standing.test_nll for standing in standings):
        say("\nRanked on the validation split. NLL is in nats per frame, over the confirm seeds.")
    errors = Counter(t.error for t in record.trials.values() if t.error and not t.superseded)
    for error, count in errors.most_common(3):
        say(f"{count:,} failed: {error.strip().splitlines()[-1][:300]}")
    return standings


def _progress(record: Record, standings: list[Standing]) -> str:
    done = running = total = 0
    for standing in standings:
        search = standing.search
        counts = Counter(standing.counts) + Counter(trial.status for trial in standing.confirms)
        ended = counts.total() - counts["running"]
        hopeless = not standing.winner and ended >= search.budget
        planned = search.budget + (0 if hopeless else search.seeds) if search.planned else 0
        done, running, total = (
            done + ended,
            running + counts["running"],
            total + max(planned, ended),
        )
    text = f"{done:,} of {total:,} trials done"
    if record.state == "running":
        return f"{text}, {running:,} running"
    return text + ". The same `run` command continues it." * (record.state == "interrupted")


def _baseline(data: DataEntry) -> str:
    figures = [f"{name.replace('_', ' ')} {nll:.3f}" for name, nll in data.baselines.items()]
    return f" (test NLL of baselines: {', '.join(figures)})" if figures else ""


def _row(standing: Standing, state: str) -> list[str]:
    search, winner, test = standing.search, standing.winner, standing.test_nll
    point = [f"{k}={as_text(v)}" for k, v in search.at.items() if not k.startswith("data.")]
    lost = {"diverged": standing.diverged, "failed": standing.failed}
    seeds = str(standing.seeds) + "".join(f", {n} {what}" for what, n in lost.items() if n)
    tried = standing.seeds + standing.diverged
    counts = ", ".join(f"{standing.counts[s]:,} {s}" for s in _STATES if standing.counts.get(s))
    return [
        " ".join([search.arm, *point]),
        f"{standing.solved} of {tried}" if standing.solved is not None and tried else "",
        f"{standing.updates_to_solve:,.0f}" if standing.updates_to_solve else "",
        f"{test.mean:.3f}" if test else "",
        f"{test.low:.3f} to {test.high:.3f}" if test and test.low is not None else "",
        "" if standing.valid_nll is None else f"{standing.valid_nll:.3f}",
        seeds if standing.confirms else "",
        f"{winner.hidden_size:,}" if winner else "",
        f"{winner.parameters:,}" if winner else "",
        "" if standing.seconds is None else duration(standing.seconds),
        (counts if state == "running" else counts.replace("running", "unfinished")) or "none yet",
    ]


def short_path(path: Path) -> str:
    """The path as one would type it from here."""
    text = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    return f"./{text}" if text.startswith("-") else text


def print_next_commands(record: Record, standings: list[Standing]) -> None:
    folder, workspace = short_path(record.folder), short_path(workspace_of(record.folder))
    commands = [["ui", *([] if workspace == DEFAULT_WORKSPACE else ["--workspace", workspace])]]
    if leader := next((standing.search for standing in standings if standing.winner), None):
        chosen = [f"--at={k}={as_text(v)}" for k, v in leader.at.items() if k.startswith("data.")]
        if any(standing.search.data != leader.data for standing in standings):
            chosen.insert(0, f"--data={leader.data}")
        commands += [["best", folder, *chosen], ["rerun", folder, *chosen]]
    purposes = ["# the runs in MLflow", "# the winner's trial file", "# train the winner again"]
    lines = [shlex.join(["rnnstudy", *command]) for command in commands]
    say(f"\nReport: {short_path(record.folder / 'report.html')}\nNext:")
    for line, purpose in zip(lines, purposes, strict=False):
        say(f"  {line:{max(map(len, lines))}}  {purpose}")
