"""Settings as they are written (shared, swept, in an arm), and how they combine into a space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from lightning_modules.errors import SettingError
from lightning_modules.fields import Checked, suggestion
from lightning_modules.options import OPTIONS, CellChoice
from lightning_modules.settings import Settings
from pipeline.data.sources import Source, parse_source
from pipeline.study.document import Document, join
from pipeline.study.ranges import is_range, parse_range, parse_value
from pipeline.study.space import Space, Values, corners

SIZE_KEYS = ("hidden_size", "parameter_budget")
MAX_CELL_BYTES = 1_000_000
_ALIASES = {"updates_per_epoch": "data.updates_per_epoch", "cell.name": "cell"}


@dataclass(frozen=True, eq=False)
class Entry:
    value: Any
    where: str  # its place in the document


Layer = dict[str, Entry]  # by dotted name


@dataclass(frozen=True)
class Cell:
    name: str
    options: Layer
    source: str | None  # the text of a user's file


@dataclass
class Fates:
    """Which entries act, and why the others cannot."""

    acted: set[Entry] = field(default_factory=set)
    idle: dict[Entry, str] = field(default_factory=dict)

    def never_acted(self) -> dict[Entry, str]:
        return {entry: why for entry, why in self.idle.items() if entry not in self.acted}


def canonical(key: str) -> str:
    return _ALIASES.get(key, key)


def replaces(key: str, other: str) -> bool:
    return canonical(key) == canonical(other) or (key in SIZE_KEYS and other in SIZE_KEYS)


def parse_layer(values: Mapping[str, Any], where: str, document: Document) -> Layer:
    layer: Layer = {}
    for key, value in values.items():
        place = join(where, key)
        for other in layer:
            if replaces(key, other):
                raise SettingError(place, f"and {other} set the same thing. Keep one.")
        layer[canonical(key)] = parse_entry(key, value, place, document)
    return layer


def parse_entry(key: str, value: Any, where: str, document: Document) -> Entry:
    key = canonical(key)
    if key == "cell":
        return Entry(_parse_cells(value, where, document), where)
    if key.startswith(("cell.", "data.")):  # checked against the cell or the source that it meets
        return Entry(value, where)
    if key not in Settings.names():
        hint = suggestion(key, [*Settings.names(), "updates_per_epoch"])
        owners = [name for name, options in OPTIONS.items() if key in options.names()]
        if owners:
            hint = f"It is an option of the {owners[0]} cell: write cell.{key}."
        raise SettingError(where, f"is not a setting. {hint}")
    return Entry(parse_value(where, value, partial(check_field, Settings, key, where)), where)


def check_field(kind: type[Checked], name: str, where: str, value: Any) -> Any:
    if isinstance(value, str) and value.lower() == "none":
        value = None  # which a list of words takes for `none` in turn
    try:
        return kind.check(name, value)
    except SettingError as error:
        raise SettingError(where, error.problem) from None


def _parse_cells(value: Any, where: str, document: Document) -> list[Cell]:
    """The cells that a search may choose from: usually one."""
    if is_range(value):
        kind, choices = parse_range(where, value)
        if kind != "choice":
            raise SettingError(where, f"takes a choice of cells, not {kind}")
        places = {f"{where}.choice[{index}]": item for index, item in enumerate(choices)}
        return [c for place, item in places.items() for c in _parse_cells(item, place, document)]
    if isinstance(value, list):
        advice = "To compare cells give each an arm, and to search them write {choice: [...]}."
        raise SettingError(where, f"is a list. {advice}")
    if not isinstance(value, dict):
        try:
            name = CellChoice.parse(value).name
        except SettingError as error:
            raise SettingError(where, error.problem) from None
        return [Cell(name, {}, None if name in OPTIONS else _read_cell(name, where, document))]
    if "name" not in value:
        raise SettingError(where, "needs a name, as in {name: skip, delay: 4}")
    cells = _parse_cells(value["name"], f"{where}.name", document)
    options = {f"cell.{k}": Entry(v, f"{where}.{k}") for k, v in value.items() if k != "name"}
    for key, entry in options.items():
        check_option(key, entry, [cell.name for cell in cells])
    return [Cell(cell.name, options | cell.options, cell.source) for cell in cells]


def _read_cell(name: str, where: str, document: Document) -> str:
    path = document.folder(where) / Path(name.rpartition(":")[0]).expanduser()
    try:
        if path.stat().st_size > MAX_CELL_BYTES:
            raise SettingError(where, f"names {path}, which is over {MAX_CELL_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SettingError(where, f"names {path}, which cannot be read: {reason}") from None


def _takes(cell: str, key: str) -> bool:
    return cell not in OPTIONS or key.removeprefix("cell.") in OPTIONS[cell].names()


def _option_value(cell: str, key: str, entry: Entry) -> Any:
    if cell not in OPTIONS:
        return parse_value(entry.where, entry.value, lambda value: value)
    check = partial(check_field, OPTIONS[cell], key.removeprefix("cell."), entry.where)
    return parse_value(entry.where, entry.value, check)


def check_option(key: str, entry: Entry, cells: Sequence[str]) -> None:
    """Raises unless one of `cells` has this option, and can take this value for it."""
    taker = next((cell for cell in cells if _takes(cell, key)), None)
    if taker is None:
        known = dict.fromkeys(name for cell in cells for name in OPTIONS[cell].names())
        owner = f"the {cells[0]} cell" if len(cells) == 1 else "these cells"
        hint = suggestion(key.removeprefix("cell."), known)
        raise SettingError(entry.where, f"is not an option of {owner}. {hint}")
    _option_value(taker, key, entry)


def combine_source(source: Source, layers: Sequence[Layer], fates: Fates) -> Source:
    """The source with the `data.` options of `layers`, later layers winning."""
    entries = {k: e for layer in layers for k, e in layer.items() if k.startswith("data.")}
    for key, entry in entries.items():
        option, known = key.removeprefix("data."), source.options.names()
        if is_range(entry.value):
            raise SettingError(entry.where, "cannot be searched. To compare values, use sweep.")
        if option not in known:
            close = get_close_matches(option, known, n=1)
            hint = f". Did you mean {close[0]}?" if close else ""
            fates.idle[entry] = f"{source.label} has no {option}{hint}"
            continue
        try:
            source = source.at({option: entry.value})
        except SettingError as error:
            raise SettingError(entry.where, error.problem) from None
        fates.acted.add(entry)
    return source


def combine(layers: Sequence[Layer], domain: str, fates: Fates) -> Space:
    """The space that `layers` describe on data of this domain, later layers winning."""
    rank, chosen = max(
        ((rank, layer["cell"]) for rank, layer in enumerate(layers) if "cell" in layer),
        default=(0, Entry([Cell(Settings().cell.name, {}, None)], "cell")),
    )
    fates.acted.add(chosen)
    branches: dict[str, Values] = {}
    for index, cell in enumerate(chosen.value):
        entries: Layer = {}
        for layer in [*layers[:rank], cell.options, *layers[rank:]]:
            for key, entry in layer.items():
                if key in SIZE_KEYS:
                    entries = {k: e for k, e in entries.items() if k not in SIZE_KEYS}
                if key != "cell" and not key.startswith("data."):
                    entries[key] = entry
        label = f"{cell.name}-{index + 1}" if cell.name in branches else cell.name
        branches[label] = _branch(cell.name, entries, chosen.where, domain, fates)
    sources = {cell.name: cell.source for cell in chosen.value if cell.source is not None}
    return Space(branches, domain == "music", sources)


def _branch(cell: str, entries: Layer, cell_place: str, domain: str, fates: Fates) -> Values:
    values: Values = {"cell.name": cell}
    if domain == "task":  # solutions come late and suddenly
        values["patience"] = None
    for key, entry in entries.items():
        if not key.startswith("cell."):
            values[key] = entry.value
        elif _takes(cell, key):
            values[key] = _option_value(cell, key, entry)
        else:
            fates.idle[entry] = f"the {cell} cell has no {key.removeprefix('cell.')}"
    try:
        idle = [settings.idle(music=domain == "music") for settings in corners(values)]
    except SettingError as error:
        place = entries[error.key].where if error.key in entries else cell_place
        raise SettingError(place, error.problem) from None
    for key in entries.keys() & values.keys():
        if all(key in reasons for reasons in idle):
            fates.idle[entries[key]] = idle[0][key]
            del values[key]
        else:
            fates.acted.add(entries[key])
    order = sorted(values, key=lambda key: (any(key in reasons for reasons in idle), key))
    return {key: values[key] for key in order}


def refuse_idle(layers: Sequence[Layer], fates: Fates) -> None:
    """Raises for an entry of `layers` that never acted, unless it only turns something off."""
    entries = [entry for layer in layers for entry in layer.values()]
    for layer in layers:
        for cell in layer["cell"].value if "cell" in layer else []:
            entries += cell.options.values()
    for entry, why in fates.never_acted().items():
        if entry in entries and entry.value not in (0, None):
            raise SettingError(entry.where, f"cannot act here: {why}")


def parse_data(value: Any, where: str, document: Document) -> Source:
    try:
        return parse_source(value, document.folder(where))
    except SettingError as error:
        place = join(where, error.key) if isinstance(value, dict) else where
        raise SettingError(place, error.problem) from None
