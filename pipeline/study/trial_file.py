"""Trial files: one source, a seed and fixed settings."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from lightning_modules.errors import SettingError
from lightning_modules.settings import Settings
from pipeline.data.sources import Source
from pipeline.study.document import Document, Sets, assignments, split_assignment
from pipeline.study.layers import (
    Fates,
    check_field,
    combine,
    combine_source,
    parse_data,
    parse_layer,
    refuse_idle,
    replaces,
)
from pipeline.study.plan import SearchOptions
from pipeline.study.ranges import Range
from pipeline.workspace import PathLike


@dataclass(frozen=True, kw_only=True)
class TrialFile:
    source: Source
    seed: int
    settings: Settings
    cell_source: str | None
    notes: list[str]  # the file's settings that an override left unable to act


def read_trial_file(path: PathLike, sets: Sets = ()) -> TrialFile:
    return parse_trial_file(Document.read(Path(path).expanduser()), sets)


def parse_trial_file(document: Document, sets: Sets = ()) -> TrialFile:
    for assignment in assignments(sets):
        key = split_assignment(assignment)[0].removeprefix("settings.")
        for other in [other for other in document.values if replaces(key, other)]:
            del document.values[other]
        document.override([key], assignment)
    with document.locating():
        return _read(document)


def _read(document: Document) -> TrialFile:
    values = dict(document.values)
    for key in ("compare", "settings", "search", "sweep"):
        if key in values:
            raise SettingError(key, "belongs in a study file. Run a study with `rnnstudy run`.")
    data = values.pop("data", None)
    if isinstance(data, list) and len(data) == 1:
        (data,) = data
    if data is None or isinstance(data, list):
        raise SettingError("data", "must name one source, as in `data: bach_chorales`")
    seed = check_field(SearchOptions, "seed", "seed", values.pop("seed", 0))
    entries = parse_layer(values, "", document)
    overrides = {key: e for key, e in entries.items() if e.where in document.overridden}
    layers = [{key: e for key, e in entries.items() if key not in overrides}, overrides]
    fates = Fates()
    source = combine_source(parse_data(data, "data", document), layers, fates)
    space = combine(layers, source.domain, fates)
    refuse_idle([overrides] if document.overridden else layers, fates)
    settings = space.draw(_refuse_range)
    return TrialFile(
        source=source,
        seed=seed,
        settings=settings,
        cell_source=space.cell_sources.get(settings.cell.name),
        notes=sorted(f"{e.where} is dropped: {why}" for e, why in fates.never_acted().items()),
    )


def _refuse_range(name: str, _: Range) -> None:
    raise SettingError(name, "is a range, but a trial file holds fixed values")


def trial_file_text(
    data: Mapping[str, Any], seed: int, config: Mapping[str, Any], comment: str = ""
) -> str:
    """A trial file for any machine, from a source's mapping and a trial's configuration."""
    values: dict[str, Any] = {"data": dict(data), "seed": seed}
    values |= {k: v for k, v in config.items() if k != "device"}
    if "path" not in data:  # the label would go stale when an option is changed
        values["data"].pop("name", None)
    if values["data"].keys() == {"source"}:
        values["data"] = data["source"]
    if values["cell"].keys() == {"name"}:
        values["cell"] = values["cell"]["name"]
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 1_000_000  # a path stays on one line
    yaml.dump(values, text)
    return "".join(f"# {line}\n" for line in comment.splitlines()) + text.getvalue()
