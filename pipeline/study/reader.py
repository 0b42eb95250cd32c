"""Study file -> plan. The whole file is checked before anything starts."""

import itertools
import math
import unicodedata
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from lightning_modules.errors import InputError, SettingError
from lightning_modules.fields import Checked, suggestion
from lightning_modules.options import OPTIONS
from lightning_modules.settings import Settings
from pipeline.data.sources import Source, tell_apart
from pipeline.study.document import Document, Sets, assignments, join, split_assignment, within
from pipeline.study.layers import (
    Entry,
    Fates,
    Layer,
    canonical,
    check_field,
    check_option,
    combine,
    combine_source,
    parse_data,
    parse_entry,
    parse_layer,
    refuse_idle,
    replaces,
)
from pipeline.study.plan import ConfirmOptions, Resources, Search, SearchOptions, Study
from pipeline.study.ranges import as_text, is_range
from pipeline.workspace import PathLike, is_reserved

SECTIONS = (
    *("name", "data", "settings", "per_data", "compare", "sweep"),
    *("search", "confirm", "per_trial"),
)
MAX_SEARCHES = 2_000
MAX_NAME_BYTES = 200
_DEPTHS = {"settings": 1, "sweep": 1, "per_data": 2}  # of the dotted settings within a section
_SHIPPED = Path(__file__).parents[2] / "studies"

Options = TypeVar("Options", bound=Checked)
Sweep = dict[str, list[tuple[Any, Entry]]]  # key -> each point's value as shown, and its entry


@dataclass(frozen=True)
class _Arm:
    name: str
    settings: Layer
    sweep: Sweep
    per_data: dict[str, Layer]  # by the source's label


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}


def read_study(study: PathLike, sets: Sets = (), name: str | None = None) -> Study:
    """Reads a study file, or the shipped study of this name, with KEY=VALUE overrides."""
    path = Path(study).expanduser()
    if not path.exists() or path.is_dir():
        shipped = shipped_studies()
        if str(study) not in shipped:
            hint = suggestion(path.stem, shipped)
            raise InputError(f"{study} is neither a study file nor a shipped study. {hint}")
        path = shipped[str(study)]
    document = Document.read(path)
    sets = assignments(sets)
    for assignment in sets:
        _override(document, assignment)
    if name is not None:
        name = _study_name(name, "--name")
    with document.locating():
        return _read(document, path, sets, name)


def _override(document: Document, assignment: str) -> None:
    key = split_assignment(assignment)[0]
    section, _, rest = key.partition(".")
    values = document.values
    if section == "data" and rest:
        steps = [key]
    elif section not in SECTIONS:
        steps = ["settings", key]
    elif section == "compare" and rest:
        with document.locating():
            values["compare"] = arms = _arm_mappings(values)
        named = [arm for arm in arms if rest.startswith(f"{arm}.")]
        if not named and "." in rest:
            hint = suggestion(rest.partition(".")[0], arms)
            raise InputError(f"--set {assignment}: the study has no such arm. {hint}")
        arm = max(named, key=len, default=rest)
        rest = rest[len(arm) + 1 :]
        steps = ["compare", arm, *rest.split(".", _DEPTHS.get(rest.partition(".")[0], 0))]
    else:
        steps = key.split(".", _DEPTHS.get(section, -1))
    steps = [step for step in steps if step]
    holder = document.override(steps, assignment)
    for other in [other for other in holder if other != steps[-1] and replaces(other, steps[-1])]:
        del holder[other]


def _read(document: Document, path: Path, sets: tuple[str, ...], name: str | None) -> Study:
    values = document.values
    for key in values:
        if key not in SECTIONS and not key.startswith("data."):
            misplaced = key in Settings.names()
            hint = "Put it under settings." if misplaced else suggestion(key, SECTIONS)
            raise SettingError(key, f"is not a part of a study file. {hint}")
    name = name or _study_name(values.get("name", path.stem), "name")
    options = _options(SearchOptions, values.get("search"), "search")
    per_trial = _options(Resources, values.get("per_trial"), "per_trial")
    confirm = _mapping(values.get("confirm"), "confirm")
    confirm_per_trial = _mapping(confirm.pop("per_trial", None), "confirm.per_trial")
    confirm_seeds = _options(ConfirmOptions, confirm, "confirm").seeds
    resources = _options(Resources, asdict(per_trial) | confirm_per_trial, "confirm.per_trial")
    other_data = any(split_assignment(assignment)[0] == "data" for assignment in sets)
    searches, notes = _searches(document, options, other_data)
    return Study(
        name=name,
        path=path.absolute(),
        text=document.text,
        sets=sets,
        searches=searches,
        search=options,
        confirm_seeds=confirm_seeds,
        per_trial=per_trial,
        confirm_per_trial=resources,
        notes=notes,
    )


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise SettingError(where, f"must be a mapping of `key: value`, not {as_text(value)}")
    return dict(value or {})


def _options(kind: type[Options], value: Any, where: str) -> Options:
    values = _mapping(value, where)
    if values.get("pruner", "") is None or str(values.get("pruner")).lower() == "false":
        values["pruner"] = "none"
    checked = {k: check_field(kind, k, join(where, k), v) for k, v in values.items()}
    with within(where):
        return kind(**checked)


def _label(value: Any, where: str) -> str:
    label = as_text(value).strip() if isinstance(value, str | int | float) else ""
    unseen = any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in label)
    if not label or unseen or len(label.encode()) > MAX_NAME_BYTES:
        raise SettingError(where, f"must be a line of text of 1 to {MAX_NAME_BYTES} bytes")
    return label


def _study_name(value: Any, where: str) -> str:
    name = _label(value, where)
    if name.startswith(".") or "/" in name or "\\" in name:
        rule = "so it cannot start with a dot, nor hold / or \\"
        raise SettingError(where, f"cannot be {name!r}: it names a folder in the workspace, {rule}")
    if is_reserved(name):
        raise SettingError(where, f"cannot be {name!r}, which the workspace uses for its own files")
    return name


def _sources(document: Document) -> list[Source]:
    value = document.values.get("data")
    if value in (None, []):
        raise SettingError("data", "is missing. Name the data, as in `data: bach_chorales`.")
    items = {"data": value}
    if isinstance(value, list):
        items = {f"data[{index}]": item for index, item in enumerate(value)}
    if len(items) > MAX_SEARCHES:
        raise SettingError("data", f"has {len(items):,} sources. The limit is {MAX_SEARCHES:,}.")
    sources = tell_apart([parse_data(item, where, document) for where, item in items.items()])
    labels = [source.label for source in sources]
    for index, (where, label) in enumerate(zip(items, labels, strict=True)):
        if _label(label, f"{where}.name") in labels[:index]:
            raise SettingError(where, f"repeats {label}. Give each source once, with its own name.")
    return sources


def _settings(values: dict[str, Any], where: str, document: Document) -> Layer:
    layer = parse_layer(values, where, document)
    for key, entry in layer.items():
        if key.startswith("data.") and key != "data.updates_per_epoch":
            raise SettingError(entry.where, "changes the data: write it under data, or sweep it")
    return layer


def _per_data(value: Any, where: str, document: Document) -> dict[str, Layer]:
    return {
        label: _settings(_mapping(values, join(where, label)), join(where, label), document)
        for label, values in _mapping(value, where).items()
    }


def _sweep(value: Any, where: str, document: Document) -> Sweep:
    sweep: Sweep = {}
    for key, listed in _mapping(value, where).items():
        place = join(where, key)
        points = listed if isinstance(listed, list) else [listed]
        if not 0 < len(points) <= MAX_SEARCHES or any(map(is_range, points)):
            raise SettingError(place, f"must be a list of 1 to {MAX_SEARCHES:,} values to compare")
        if clash := [other for other in sweep if replaces(key, other)]:
            raise SettingError(place, f"and {clash[0]} set the same thing. Keep one.")
        shown = [_shown(point) for point in points]
        for index, point in enumerate(shown):
            if point in shown[:index]:
                raise SettingError(place, f"has {as_text(point)} twice")
        entries = [parse_entry(key, point, place, document) for point in points]
        sweep[canonical(key)] = list(zip(shown, entries, strict=True))
    return sweep


def _shown(value: Any) -> Any:
    """One spelling for a swept value, so that 1.0 for 1 or GRU for gru is the same point."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and value.isidentifier():
        return None if value.lower() == "null" else value.lower()
    return value


def _arm_mappings(values: dict[str, Any]) -> dict[str, Any]:
    arms = values.get("compare")
    if isinstance(arms, list) and all(isinstance(cell, str) for cell in arms):
        return {cell.lower() if cell.lower() in OPTIONS else cell: {"cell": cell} for cell in arms}
    return _mapping(arms, "compare")


def _arms(document: Document, shared: Layer, sweep: Sweep) -> list[_Arm]:
    arms: list[_Arm] = []
    for name, value in _arm_mappings(document.values).items():
        where = f"compare.{name}"
        values = _mapping(value, where)
        own_sweep = _sweep(values.pop("sweep", None), f"{where}.sweep", document)
        per_data = _per_data(values.pop("per_data", None), f"{where}.per_data", document)
        settings = _settings(values, where, document)
        for layer in (settings, *per_data.values()):
            for key, other in itertools.product(own_sweep, layer):
                if replaces(key, other):
                    raise SettingError(layer[other].where, "is also swept in this arm. Keep one.")
        if name.lower() in OPTIONS and "cell" not in {*shared, *sweep, *settings, *own_sweep}:
            settings["cell"] = parse_entry("cell", name, where, document)
        if _label(name, where) in [arm.name for arm in arms]:
            raise SettingError(where, "has the same name as another arm")
        arms.append(_Arm(_label(name, where), settings, own_sweep, per_data))
    cells = [cell.name for cell in shared["cell"].value] if "cell" in shared else ["gru"]
    only = cells[0] if len(cells) == 1 and "cell" not in sweep else "main"
    return arms or [_Arm(only, {}, {}, {})]


def _searches(
    document: Document, options: SearchOptions, other_data: bool
) -> tuple[list[Search], list[str]]:
    """With `other_data`, the file's own sources were replaced, so `per_data` may name others."""
    values = document.values
    sources = _sources(document)
    shared = _settings(_mapping(values.get("settings"), "settings"), "settings", document)
    for_all = parse_layer({k: v for k, v in values.items() if k not in SECTIONS}, "", document)
    sweep = _sweep(values.get("sweep"), "sweep", document)
    arms = _arms(document, shared, sweep)
    per_data = _per_data(values.get("per_data"), "per_data", document)
    labels = [source.label for source in sources]
    for where, layers in {"": per_data, **{f"compare.{a.name}.": a.per_data for a in arms}}.items():
        for label in layers:
            if label not in labels and not other_data:
                problem = f"is not in the study's data. {suggestion(label, labels)}"
                raise SettingError(f"{where}per_data.{label}", problem)
    points = sum(math.prod(map(len, (sweep | arm.sweep).values())) for arm in arms)
    if points * len(sources) > MAX_SEARCHES:
        problem = f"makes {points * len(sources):,} searches. The limit is {MAX_SEARCHES:,}."
        raise SettingError("sweep" if sweep else "compare", problem)

    searches: dict[str, Search] = {}
    fates = {arm.name: Fates() for arm in arms}
    for source, arm in itertools.product(sources, arms):
        swept = sweep | arm.sweep
        # An option written on the source itself is more specific than a shared one.
        common = {k: e for k, e in shared.items() if k.removeprefix("data.") not in source.written}
        for point in itertools.product(*swept.values()):
            entries = {key: entry for key, (_, entry) in zip(swept, point, strict=True)}
            inherited = {key: entry for key, entry in entries.items() if key not in arm.sweep}
            own = {key: entry for key, entry in entries.items() if key in arm.sweep}
            general = [common, per_data.get(source.label, {}), for_all, inherited]
            stack = [*general, arm.settings, arm.per_data.get(source.label, {}), own]
            here = Fates()
            changed = combine_source(source, stack, here)
            space = combine(stack, source.domain, here)
            at = {k: shown for k, (shown, e) in zip(swept, point, strict=True) if e in here.acted}
            search = Search(
                data=changed.label,
                arm=arm.name,
                at=at,
                source=changed,
                space=space,
                options=options,
            )
            searches.setdefault(search.key, search)
            for entry in inherited.values():
                here.idle.setdefault(entry, "the arm has its own value")
            fates[arm.name].acted |= here.acted
            fates[arm.name].idle |= here.idle
    shared_layers = [shared, *per_data.values(), for_all, *_points(sweep)]
    return list(searches.values()), _judge(arms, fates, shared_layers)


def _points(sweep: Sweep) -> list[Layer]:
    return [{key: entry} for key, points in sweep.items() for _, entry in points]


def _judge(arms: list[_Arm], fates: dict[str, Fates], inherited: list[Layer]) -> list[str]:
    """Refuses what cannot act where it was written, and notes what was dropped where inherited."""
    anywhere = Fates()
    for arm in arms:
        anywhere.acted |= fates[arm.name].acted
        anywhere.idle |= fates[arm.name].idle
    for key, entry in (item for layer in inherited for item in layer.items()):
        if entry not in anywhere.acted and key.startswith("cell."):
            check_option(key, entry, list(OPTIONS))
        if key.startswith("data.") and not entry.where.startswith(("settings.", "per_data.")):
            refuse_idle([{key: entry}], anywhere)
    dropped: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for arm in arms:
        refuse_idle([arm.settings, *arm.per_data.values(), *_points(arm.sweep)], fates[arm.name])
        for entry, why in fates[arm.name].never_acted().items():
            dropped[entry.where, why][arm.name] = None
    return sorted(
        f"{where} is dropped for {', '.join(names)}: {why}"
        for (where, why), names in dropped.items()
    )
