"""What someone needs to get a study's figures again."""

import shlex
from collections import Counter
from pathlib import Path

from pipeline.record import Record
from pipeline.report.contests import Entrant, describe_conditions
from pipeline.study import as_text


def run_command(record: Record) -> str:
    folder = _folder(record)
    options = [("--name", record.name), ("--workspace", str(folder.parent))]
    options += [("--set", each) for each in record.runs[-1].sets] if record.runs else []
    return _command(["run", "study.yaml"], options)


def rerun_command(entrant: Entrant) -> str:
    search = entrant.standing.search
    options = [("--data", search.data), ("--arm", search.arm)]
    options += [("--at", f"{key}={as_text(value)}") for key, value in search.at.items()]
    return _command(["rerun", str(_folder(entrant.record))], options)


def versions(record: Record) -> list[tuple[str, str]]:
    """Each library's versions over all runs, oldest first."""
    found: dict[str, dict[str, None]] = {}
    for run in record.runs:
        commit = {"git commit": run.git_commit} if run.git_commit else {}
        for name, version in (run.versions | commit).items():
            found.setdefault(name, {})[version] = None
    return [(name, ", then ".join(seen)) for name, seen in found.items()]


def devices(record: Record) -> list[tuple[str, int]]:
    """Each condition that trials ran under, with their count."""
    trials = (trial for trial in record.trials.values() if not trial.superseded)
    counts = Counter((t.conditions, t.shared_by or 1) for t in trials if t.conditions)
    return [(describe_conditions(*each), count) for each, count in counts.most_common()]


def _folder(record: Record) -> Path:
    """From the folder above the workspace, where `run` is typed, so that it holds after a move."""
    return Path(record.folder.parent.name, record.folder.name)


def _command(words: list[str], options: list[tuple[str, str]]) -> str:
    for option, value in options:
        words += [f"{option}={value}"] if value.startswith("-") else [option, value]
    return shlex.join(["rnnstudy", *words])
