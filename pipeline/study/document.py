"""A YAML file as plain values, with `--set` applied, that knows where each value was written."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from lightning_modules.errors import InputError, SettingError

# Text copied from a page has no-break spaces, which YAML would take as part of a key or a value.
_NO_BREAK = re.compile(r"(?<![^\s:,-])\xa0+|\xa0+(?![^\s:#])")
MAX_BYTES = 200_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # counted after aliases are expanded

# Overrides: texts of the form KEY=VALUE, or a mapping of keys to values.
Sets = Sequence[str] | Mapping[str, Any]

_TAG = "tag:yaml.org,2002:"
_LAST_STEP = re.compile(r"(\.[^.\[]*|\[[^.\[]*|^[^.\[]*)\Z")


@contextmanager
def within(where: str) -> Iterator[None]:
    """Makes the keys of the errors raised inside relative to `where`."""
    try:
        yield
    except SettingError as error:
        raise SettingError(join(where, error.key), error.problem) from None


def join(where: str, key: str) -> str:
    return f"{where}.{key}" if where and key else where or key


@dataclass
class Document:
    """A place in it is named like `compare.gru.cell` or `data[1].length`."""

    origin: str  # the file, as messages name it
    base: Path
    text: str
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    overridden: dict[str, str] = field(default_factory=dict)  # place -> the --set that wrote it

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise InputError(f"{path} is over {MAX_BYTES:,} bytes, the limit for this file")
            text = content.decode("utf-8-sig")
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None
        return cls.parse(text, str(path), path.absolute().parent)

    @classmethod
    def parse(cls, text: str, origin: str, base: Path) -> Self:
        document = cls(origin, base, text)
        try:
            document.values = _load(
                _NO_BREAK.sub(lambda run: " " * len(run[0]), text), document.lines
            )
        except _Malformed as error:
            raise InputError(f"{origin}:{error.line}: {error.problem}") from None
        if not isinstance(document.values, dict):
            raise InputError(f"{origin}:1: expected lines of `key: value`, such as `data: ...`")
        return document

    def override(self, steps: list[str], assignment: str) -> dict[str, Any]:
        """Writes the value of `KEY=VALUE` at `steps`, and returns the mapping that holds it."""
        holder = self.values
        for step in steps[:-1]:
            if not isinstance(holder.get(step), dict):
                holder[step] = {}
            holder = holder[step]
        holder[steps[-1]] = split_assignment(assignment)[1]
        self.overridden[".".join(steps)] = assignment
        return holder

    def folder(self, where: str) -> Path:
        """What a relative path at `where` is relative to."""
        return Path.cwd() if _nearest(self.overridden, where) else self.base

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Starts the messages of the errors raised inside with the line, or the --set, at fault."""
        try:
            yield
        except SettingError as error:
            if assignment := _nearest(self.overridden, error.key):
                raise InputError(f"--set {assignment}: {error}") from None
            line = _nearest(self.lines, error.key) or 1
            raise InputError(f"{self.origin}:{line}: {error}") from None


def assignments(sets: Sets) -> tuple[str, ...]:
    if isinstance(sets, Mapping):
        return tuple(f"{key}={json.dumps(value, default=_plain)}" for key, value in sets.items())
    return (sets,) if isinstance(sets, str) else tuple(sets)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's numbers, and paths


def split_assignment(assignment: str, option: str = "--set") -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{option} {assignment}: expected KEY=VALUE")
    try:
        return key.strip(), _load(text, {})
    except _Malformed as error:
        raise InputError(f"{option} {assignment}: {error.problem}") from None


def _nearest(places: dict[str, Any], where: str) -> Any:
    while where and where not in places:
        where = _LAST_STEP.sub("", where, count=1)
    return places.get(where)


@dataclass
class _Malformed(Exception):
    line: int
    problem: str


def _load(text: str, lines: dict[str, int]) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    too_deep = f"values are nested over {MAX_DEPTH} deep, which is the limit"
    count = itertools.count()

    def plain(node: Node, where: str, depth: int) -> Any:
        line = node.start_mark.line + 1
        if depth > MAX_DEPTH:
            raise _Malformed(line, too_deep)
        if next(count) > MAX_VALUES:
            raise _Malformed(line, f"aliases expand to over {MAX_VALUES:,} values, the limit")
        if isinstance(node, MappingNode):
            return mapping(node, where, depth + 1)
        if isinstance(node, SequenceNode):
            places = {f"{where}[{index}]": item for index, item in enumerate(node.value)}
            lines.update({place: item.start_mark.line + 1 for place, item in places.items()})
            return [plain(item, place, depth + 1) for place, item in places.items()]
        kind = str(node.tag).removeprefix(_TAG)
        if kind in ("str", "timestamp", "value", "merge"):
            return node.value
        try:
            if kind in ("null", "bool", "int", "float"):
                return yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            pass
        raise _Malformed(line, f"{where} cannot be read as {kind}")

    def mapping(node: MappingNode, where: str, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise _Malformed(line, "a key must be a name, not a list or a mapping")
            place = join(where, key.value)
            if key.tag == _TAG + "merge":
                for part in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(part, MappingNode):
                        raise _Malformed(line, "<< must be followed by a mapping")
                    merged = plain(part, where, depth) | merged
            elif key.value in own:
                raise _Malformed(line, f"{place} is repeated: line {lines[place]} has it too")
            else:
                lines[place] = line
                own[key.value] = plain(value, place, depth)
        return merged | own

    try:
        root = yaml.compose(text)
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _Malformed(line, f"character U+{error.character:04X} is not allowed") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        if isinstance(error, MaxDepthExceededError):
            raise _Malformed(line, too_deep) from None
        if "\t" in "".join(text.splitlines()[line - 1 : line]):
            raise _Malformed(line, "YAML does not allow a tab here. Use spaces.") from None
        begun = error.context_mark
        context = f" ({error.context} from line {begun.line + 1})" if begun else ""
        raise _Malformed(line, f"this is not valid YAML: {error.problem}{context}") from None
    return None if root is None else plain(root, "", 0)
