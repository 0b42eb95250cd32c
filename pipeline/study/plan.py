"""A study, as the searches that it consists of."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning_modules.errors import SettingError
from lightning_modules.fields import Checked, bounded
from pipeline.data.sources import Source
from pipeline.study.ranges import Range, as_text
from pipeline.study.space import Space


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Checked):
    trials: int = bounded(16, at_least=1, at_most=1_000_000)
    sampler: Literal["tpe", "random"] = "tpe"
    pruner: Literal["auto", "asha", "none"] = "auto"  # auto: none on generated tasks
    seed: int = bounded(0, at_least=0, below=2**63)
    min_epochs: int | None = bounded(None, at_least=1)
    max_concurrent: int | None = bounded(None, at_least=1)
    max_minutes: float | None = bounded(None, above=0)


@dataclass(frozen=True, kw_only=True)
class Resources(Checked):
    cpus: float = bounded(1.0, at_least=0.01, at_most=1024)
    gpus: float | None = bounded(None, at_least=0, at_most=64)  # None is `auto`

    @classmethod
    def check(cls, name: str, value: Any) -> Any:
        if name == "gpus" and str(value).lower() == "auto":
            return None
        checked = super().check(name, value)
        if name == "gpus" and checked and checked > 1 and not checked.is_integer():
            raise SettingError(name, f"must be a share of one GPU or a whole number, not {value}")
        return checked


@dataclass(frozen=True, kw_only=True)
class ConfirmOptions(Checked):
    seeds: int = bounded(5, at_least=0, at_most=10_000)


def search_label(data: str, arm: str, at: Mapping[str, Any]) -> str:
    return " ".join([f"{data} / {arm}", *(f"{key}={as_text(value)}" for key, value in at.items())])


@dataclass(frozen=True, kw_only=True)
class Search:
    data: str  # the source's label, the same at every sweep point
    arm: str
    at: dict[str, Any]  # without the swept keys that cannot act on this arm and data
    source: Source  # as it is at this sweep point
    space: Space
    options: SearchOptions

    @property
    def key(self) -> str:
        """Names this search for good, however the study is reordered or extended."""
        return json.dumps([self.data, self.arm, self.at], sort_keys=True)

    @property
    def label(self) -> str:
        return search_label(self.data, self.arm, self.at)

    @property
    def trials(self) -> int:
        return self.options.trials if self.space.ranges else 1

    @property
    def pruner(self) -> str:
        if self.options.pruner != "auto":
            return self.options.pruner
        return "none" if self.source.domain == "task" else "asha"

    def description(self) -> dict[str, Any]:
        """All that must stay the same for its trials to be comparable, as flat JSON values.

        Budgets, resources and where the data lies may change, so they are left out.
        """
        values = self.space.resolved()
        del values["device"]
        source = self.source.to_mapping()
        values |= {f"data.{k}": v for k, v in source.items() if k not in ("name", "path")}
        values |= {f"file of {name}": text for name, text in self.space.cell_sources.items()}
        values["search.seed"] = self.options.seed
        if self.space.ranges:
            values |= {"search.sampler": self.options.sampler, "search.pruner": self.pruner}
            if self.pruner != "none":
                values["search.min_epochs"] = self.options.min_epochs
        return json.loads(json.dumps(values, default=Range.to_mapping))

    def differences(self, recorded: Mapping[str, Any]) -> list[str]:
        """How this search differs from the one with the `recorded` description, in words."""
        current = self.description()
        # A setting or a cell's option that a later release adds was, in effect, at its default.
        defaults = self.space.defaults()
        found = []
        for key in {**recorded, **current}:
            if key in current and current[key] == recorded.get(key, defaults.get(key, ...)):
                continue
            if key.startswith("file of "):
                found.append(f"the {key} has changed")
            else:
                was, now = (as_text(side.get(key, "unset")) for side in (recorded, current))
                found.append(f"{key} was {was} and is now {now}")
        return found


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    path: Path
    text: str  # the file as written
    sets: tuple[str, ...]  # the KEY=VALUE overrides applied to it
    searches: list[Search]
    search: SearchOptions
    confirm_seeds: int
    per_trial: Resources
    confirm_per_trial: Resources
    notes: list[str]  # the inherited settings that were dropped, and why
