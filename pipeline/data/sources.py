"""What a study's `data` names: a known set or a path, with options. Reads no data."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning_modules.errors import InputError, SettingError
from lightning_modules.fields import Checked, suggestion
from pipeline.data import options as known
from pipeline.data.files import SUFFIXES, find_files, naming
from pipeline.workspace import PathLike

Domain = Literal["music", "speech", "text", "arrays", "task"]

NAMED: dict[str, tuple[Domain, type[Checked]]] = {
    "bach_chorales": ("music", known.NoOptions),
    "jsb_chorales": ("music", known.NoOptions),
    "nottingham": ("music", known.NoOptions),
    "musedata": ("music", known.NoOptions),
    "piano_midi": ("music", known.NoOptions),
    "spoken_digits": ("speech", known.SpeechOptions),
    "shakespeare": ("text", known.TextOptions),
    "temporal_order": ("task", known.OrderOptions),
    "addition": ("task", known.TaskOptions),
    "multiplication": ("task", known.TaskOptions),
    "permutation": ("task", known.TaskOptions),
    "memorization": ("task", known.TaskOptions),
}
FORMATS: dict[str, tuple[Domain, type[Checked]]] = {
    "midi": ("music", known.MidiOptions),
    "rolls": ("music", known.RollOptions),
    "audio": ("speech", known.AudioOptions),
    "text": ("text", known.TextOptions),
    "arrays": ("arrays", known.ArrayOptions),
}
_READERS = NAMED | FORMATS
_NOT_IN_LABELS = ("updates_per_epoch", "kind", "split_by")


@dataclass(frozen=True, kw_only=True)
class Source:
    reader: str  # a key of NAMED, or with a path, of FORMATS
    path: Path | None
    options: Any  # the reader's class of pipeline.data.options
    label: str
    # What the user wrote, as against what was filled in.
    named: bool = field(default=False, compare=False)
    written: tuple[str, ...] = field(default=(), compare=False)

    @property
    def domain(self) -> Domain:
        return _READERS[self.reader][0]

    @property
    def user_data(self) -> bool:
        return self.path is not None

    @property
    def published(self) -> str | None:
        """The set's name, if it is one that is downloaded and has figures in the literature."""
        local = self.user_data or self.domain == "task" or self.reader == "bach_chorales"
        return None if local else self.reader

    def to_mapping(self) -> dict[str, Any]:
        """Plain values that `parse_source` reads back, even where the path does not exist."""
        origin = {"source": self.reader}
        if self.path is not None:
            origin = {"path": str(self.path), "format": self.reader}
        values = dataclasses.asdict(self.options)
        return {"name": self.label, **origin, **values}

    def at(self, changes: Mapping[str, Any]) -> "Source":
        """This source at one point of a sweep. The label leaves out the options that are swept."""
        written = {key: getattr(self.options, key) for key in self.written}
        options = _parse_options(self.reader, written | dict(changes))
        label = self.label
        for key in () if self.named else changes.keys() & written.keys():
            label = label.replace(_label_part(key, written[key]), "")
        keys = tuple({**written, **changes})
        return dataclasses.replace(self, options=options, label=label, written=keys)


SourceLike = Source | PathLike | Mapping[str, Any]


def parse_source(value: PathLike | Mapping[str, Any], folder: Path) -> Source:
    """Reads a name, a path or a mapping. An error's key is the mapping's, or `source` or `path`."""
    if isinstance(value, str | os.PathLike):
        value = {"source": value}
    if not isinstance(value, Mapping):
        raise SettingError("source", f"must be a name, a path or a mapping, not {value!r}")
    values = {str(key): item for key, item in value.items()}
    name = values.pop("name", None)
    if "source" in values and "path" in values:
        raise SettingError("path", "and source both say where the data is. Keep one.")
    if "source" not in values and "path" not in values:
        if _known_name(name) is None:
            raise SettingError("source", "or path must say where the data is.")
        values["source"] = name

    key = "source" if "source" in values else "path"
    origin, path = values.pop(key), None
    if not isinstance(origin, str | os.PathLike) or not str(origin).strip() or "\0" in str(origin):
        raise SettingError(key, f"must be a name or a path, not {origin!r}")
    reader = _known_name(origin) if key == "source" else None
    if reader is None:
        path = Path(os.path.normpath(folder.absolute() / os.path.expanduser(origin)))  # noqa: PTH111
        reader = _format(key, str(origin), path, values.pop("format", None))

    options = _parse_options(reader, values)
    if name is None:
        stem = (
            reader
            if path is None
            else path.stem
            if path.suffix.lower() in SUFFIXES[reader]
            else path.name
        )
        shown = [key for key in options.names() if key in values and key not in _NOT_IN_LABELS]
        label = stem + "".join(_label_part(key, getattr(options, key)) for key in shown)
    elif isinstance(name, str | int | float) and str(name).strip():
        label = str(name).strip()
    else:
        raise SettingError("name", f"must be text, not {name!r}")
    return Source(
        reader=reader,
        path=path,
        options=options,
        label=label,
        named=name is not None,
        written=tuple(values),
    )


def as_source(value: SourceLike) -> Source:
    """A source as a caller gives it, with paths relative to the working folder."""
    return value if isinstance(value, Source) else parse_source(value, Path.cwd())


def tell_apart(sources: Sequence[Source]) -> list[Source]:
    """Lengthens each default label that an earlier source or a `name` has taken.

    Earlier labels never change, so a source can be added to a study that has run. Labels stay equal
    only for two equal names, or for one source given twice.
    """
    taken = {source.label: source for source in sources if source.named}
    labelled = []
    for source in sources:
        rival = taken.setdefault(source.label, source)
        if not source.named and rival != source:
            ours, theirs = source.to_mapping(), rival.to_mapping()
            keys = [key for key in source.options.names() if ours.get(key) != theirs.get(key)]
            label = source.label + "".join(_label_part(key, ours.get(key)) for key in keys)
            if source.path is not None and source.path != rival.path:
                label = f"{source.path.parent.name}-{source.label}"
            candidates = [label, *(f"{label}-{number}" for number in range(2, len(sources) + 2))]
            label = next(candidate for candidate in candidates if candidate not in taken)
            source = taken[label] = dataclasses.replace(source, label=label)
        labelled.append(source)
    return labelled


def _label_part(key: str, value: Any) -> str:
    return f",{key}={value:g}" if isinstance(value, float) else f",{key}={str(value).lower()}"


def _known_name(value: Any) -> str | None:
    word = (
        value.strip().lower().replace("-", "_").replace(" ", "_")
        if isinstance(value, str)
        else None
    )
    return word if word in NAMED else None


def _parse_options(reader: str, values: Mapping[str, Any]) -> Checked:
    options = _READERS[reader][1]
    for key in values:
        if key not in options.names():
            hint = (
                suggestion(key, [*options.names(), "name"]) if options.names() else "It has none."
            )
            subject = reader if reader in NAMED else f"{reader} data"
            raise SettingError(key, f"is not an option of {subject}. {hint}")
    return options.from_mapping(values)


def _format(key: str, origin: str, path: Path, stated: Any) -> str:
    if stated is not None:
        if str(stated).lower() not in FORMATS:
            raise SettingError(
                "format", f"cannot be {stated!r}. {suggestion(str(stated), FORMATS)}"
            )
        return str(stated).lower()
    try:
        if not path.exists():
            if key == "source" and not path.suffix and os.sep not in origin:
                hint = suggestion(origin, NAMED)
                raise InputError(f"{origin!r} is neither a known data set nor a path. {hint}")
            raise InputError(f"{path} does not exist.")
        return _format_of_folder(path) if path.is_dir() else _format_of_file(path)
    except (InputError, OSError) as error:
        raise SettingError(key, str(error)) from None


def _format_of_file(path: Path) -> str:
    for name, suffixes in SUFFIXES.items():
        if path.suffix.lower() in suffixes:
            return name
    endings = ", ".join(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
    raise InputError(f"{path} is not a folder, and does not end in one of {endings}.")


def _format_of_folder(path: Path) -> str:
    files = find_files(path, SUFFIXES["midi"] + SUFFIXES["audio"])
    with naming(path):
        midi = [name.lower().endswith(SUFFIXES["midi"]) for name, _ in files]
    if not midi:
        raise InputError(f"{path} holds no MIDI, WAV or FLAC files.")
    # MIDI often comes with recordings of some or all of it, and recordings seldom with MIDI.
    if 2 * sum(midi) < len(midi) and any(midi):
        raise InputError(f"{path} holds MIDI and audio. Add format: midi or format: audio.")
    return "midi" if any(midi) else "audio"
