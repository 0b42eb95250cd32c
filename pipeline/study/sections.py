"""The sections of a study file that say what to compare, each read alone."""

import itertools
import unicodedata
from dataclasses import dataclass
from typing import Any

from lightning_modules.errors import SettingError
from lightning_modules.options import OPTIONS
from pipeline.data.sources import Source, tell_apart
from pipeline.study.document import Document, join
from pipeline.study.layers import (
    Entry,
    Layer,
    canonical,
    parse_data,
    parse_entry,
    parse_layer,
    replaces,
)
from pipeline.study.ranges import as_text, is_range

SECTIONS = (
    *("name", "data", "settings", "per_data", "compare", "sweep"),
    *("search", "confirm", "per_trial"),
)
MAX_SEARCHES = 2_000
MAX_NAME_BYTES = 200

Sweep = dict[str, list[tuple[Any, Entry]]]  # key -> each point's value as shown, and its entry


@dataclass(frozen=True)
class Arm:
    name: str
    settings: Layer
    sweep: Sweep
    per_data: dict[str, Layer]  # by the source's label


def as_mapping(value: Any, where: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise SettingError(where, f"must be a mapping of `key: value`, not {as_text(value)}")
    return dict(value or {})


def as_label(value: Any, where: str) -> str:
    label = as_text(value).strip() if isinstance(value, str | int | float) else ""
    unseen = any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in label)
    if not label or unseen or len(label.encode()) > MAX_NAME_BYTES:
        raise SettingError(where, f"must be a line of text of 1 to {MAX_NAME_BYTES} bytes")
    return label


def read_sources(document: Document) -> list[Source]:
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
        if as_label(label, f"{where}.name") in labels[:index]:
            raise SettingError(where, f"repeats {label}. Give each source once, with its own name.")
    return sources


def read_settings(values: dict[str, Any], where: str, document: Document) -> Layer:
    layer = parse_layer(values, where, document)
    for key, entry in layer.items():
        if key.startswith("data.") and key != "data.updates_per_epoch":
            raise SettingError(entry.where, "changes the data: write it under data, or sweep it")
    return layer


def read_per_data(value: Any, where: str, document: Document) -> dict[str, Layer]:
    return {
        label: read_settings(as_mapping(values, join(where, label)), join(where, label), document)
        for label, values in as_mapping(value, where).items()
    }


def read_sweep(value: Any, where: str, document: Document) -> Sweep:
    sweep: Sweep = {}
    for key, listed in as_mapping(value, where).items():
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


def arm_mappings(values: dict[str, Any]) -> dict[str, Any]:
    arms = values.get("compare")
    if isinstance(arms, list) and all(isinstance(cell, str) for cell in arms):
        return {cell.lower() if cell.lower() in OPTIONS else cell: {"cell": cell} for cell in arms}
    return as_mapping(arms, "compare")


def read_arms(document: Document, shared: Layer, sweep: Sweep) -> list[Arm]:
    arms: list[Arm] = []
    for name, value in arm_mappings(document.values).items():
        where = f"compare.{name}"
        values = as_mapping(value, where)
        own_sweep = read_sweep(values.pop("sweep", None), f"{where}.sweep", document)
        per_data = read_per_data(values.pop("per_data", None), f"{where}.per_data", document)
        settings = read_settings(values, where, document)
        for layer in (settings, *per_data.values()):
            for key, other in itertools.product(own_sweep, layer):
                if replaces(key, other):
                    raise SettingError(layer[other].where, "is also swept in this arm. Keep one.")
        if name.lower() in OPTIONS and "cell" not in {*shared, *sweep, *settings, *own_sweep}:
            settings["cell"] = parse_entry("cell", name, where, document)
        if as_label(name, where) in [arm.name for arm in arms]:
            raise SettingError(where, "has the same name as another arm")
        arms.append(Arm(as_label(name, where), settings, own_sweep, per_data))
    cells = [cell.name for cell in shared["cell"].value] if "cell" in shared else ["gru"]
    only = cells[0] if len(cells) == 1 and "cell" not in sweep else "main"
    return arms or [Arm(only, {}, {}, {})]
