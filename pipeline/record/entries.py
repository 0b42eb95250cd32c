"""What a record holds. Each entry is stored as a JSON object of its fields."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pipeline.results import Conditions

FORMAT = 1

Stage = Literal["search", "confirm"]
Status = Literal["running", "complete", "pruned", "diverged", "failed"]
Entry = TypeVar("Entry")


@dataclass(frozen=True, kw_only=True)
class DataEntry:
    """One data set as it was loaded. A sweep over a data option gives one for each value."""

    source: dict[str, Any]  # what `parse_source` reads
    digest: str
    domain: str
    published: str | None  # the published set's name
    baselines: dict[str, float]  # name -> test NLL
    skipped: list[list[str]]  # [file, reason]
    file: str | None  # a user's own data, prepared; relative to the study's folder


@dataclass(frozen=True, kw_only=True)
class SearchEntry:
    id: str  # safe as a file name, and never reused
    key: str  # the plan's name for data, arm and sweep point; a redone search has it too
    label: str
    data: str
    arm: str
    at: dict[str, Any]
    data_id: str  # in `Record.data`
    description: dict[str, Any]  # what must not change while the search lasts
    sampler: str
    pruner: str
    seed: int
    min_epochs: int
    cells: dict[str, str]  # a user's cell as written -> its file, relative to the study's folder
    trials: int  # asked for
    seeds: int  # confirm trials asked for
    cut: int | None = None  # the even budget that `max_minutes` left, if under `trials`
    settled: int = 0  # trials that had ended when the plan last grew; no cut goes under this
    planned: bool = True  # False once it has left the study file; its results still count
    set_aside: bool = False  # by --redo; its results no longer count

    @property
    def budget(self) -> int:
        return self.trials if self.cut is None else self.cut


@dataclass(frozen=True, kw_only=True)
class RunEntry:
    """One `run` command that had work to do."""

    started: float  # Unix time
    host: str
    sets: list[str]  # its --set arguments
    versions: dict[str, str]  # of rnnstudy, python and the libraries that decide results
    git_commit: str | None


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A trial's figures. Its curve, checkpoint and test arrays are files, which `Record` reads."""

    id: str  # safe as a file name, and never reused
    search_id: str
    data: str
    arm: str
    at: dict[str, Any]
    stage: Stage
    index: int  # its place in the budget, from 0
    seed: int
    config: dict[str, Any]  # the settings that act, as `Settings.from_mapping` reads them
    params: dict[str, Any]  # what the sampler drew, by dotted name; empty in the confirm stage
    parent: str | None = None  # the search trial that a confirm trial repeats
    started: float  # Unix time
    ended: float | None = None
    run: int = 0  # in `Record.runs`: the one that finished it, or else began it
    status: Status = "running"
    superseded: bool = False  # no longer part of any figure
    error: str | None = None  # why it failed
    cut_short: bool = False  # stopped by `max_minutes` or by leaving the plan, not on merit

    # While it runs, the first five are those so far, and the rest are unknown.
    epochs: int = 0
    seconds: float = 0.0
    valid_nll: float | None = None  # of the best epoch
    best_epoch: int | None = None
    error_rate: float | None = None  # generated tasks, at the best epoch
    seconds_to_best: float | None = None
    updates_to_solve: int | None = None
    hidden_size: int | None = None
    parameters: int | None = None
    total_parameters: int | None = None
    conditions: Conditions | None = None
    host: str | None = None
    node: str | None = None  # Ray's id for the node
    gpu: str | None = None  # the device's id on that node
    shared_by: int | None = None  # most trials at once on its GPU, or on its node's CPUs
    notes: list[str] = field(default_factory=list)

    # Complete confirm trials only.
    test_nll: float | None = None
    test_nll_per_piece: float | None = None
    test_error_rate: float | None = None
    train_nll: float | None = None

    @property
    def score(self) -> float:
        """What a search minimises: a solved task beats any NLL, the sooner solved the better."""
        if self.updates_to_solve is not None:
            return -1 / max(self.updates_to_solve, 1)
        return float("inf") if self.valid_nll is None else self.valid_nll


def restore(kind: type[Entry], values: Mapping[str, Any]) -> Entry:
    """An entry from its stored form. Fields that a later release added are passed over."""
    known = kind.__dataclass_fields__  # type: ignore[attr-defined]
    return kind(**{name: value for name, value in values.items() if name in known})


def stored(entry: Any) -> dict[str, Any]:
    return dataclasses.asdict(entry)


def digest(*values: Any) -> str:
    """A digest of plain values that is the same on every machine and in every release."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def file_name(text: str, *identity: Any) -> str:
    """A name that hints at a user's `text`, is safe anywhere, and is unique to `identity`."""
    hint = "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:20]
    return f"{hint or 'x'}-{digest(*identity)[:8]}"
