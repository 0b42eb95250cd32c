"""Dataclasses that check their fields against their annotations and bounds."""

import dataclasses
import difflib
import math
import operator
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from lightning_modules.errors import SettingError

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def bounded(default: Any, **bounds: float) -> Any:
    """A numeric field with any of `at_least`, `above`, `at_most` and `below`."""
    return dataclasses.field(default=default, metadata=bounds)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence that follows a complaint about an unknown word."""
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(known)}." if known else "There are none."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checked:
    """Checks every field at construction, and stores it in its plain form (1 becomes 1.0)."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, self.check(field.name, getattr(self, field.name)))

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def check(cls, name: str, value: Any) -> Any:
        """Returns one field's value in its plain form, or raises `SettingError`."""
        field = cls.__dataclass_fields__.get(name)
        if field is None:
            raise SettingError(name, f"is not a setting. {suggestion(name, cls.names())}")
        return _convert(name, value, field.type, field.metadata)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: cls.check(str(name), value) for name, value in values.items()})


def _convert(name: str, value: Any, kind: Any, bounds: Mapping[str, float]) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # only `X | None` occurs
        return None if value is None else _convert(name, value, members[0], bounds)
    if origin is Literal:
        word = str(value).lower()
        if word not in members:
            raise SettingError(name, f"cannot be {value!r}. {suggestion(word, members)}")
        return word
    if origin is tuple:
        if not isinstance(value, list | tuple) or len(value) != len(members):
            raise SettingError(name, f"must be a list of {len(members)} values, not {value!r}")
        return tuple(_convert(name, *pair, bounds) for pair in zip(value, members, strict=True))
    if kind in (int, float):
        return _number(name, value, kind, bounds)
    if kind in (bool, str):
        if not isinstance(value, kind):
            wanted = "true or false" if kind is bool else "text"
            raise SettingError(name, f"must be {wanted}, not {value!r}")
        return kind(value)
    return kind.parse(value)


def _number(name: str, value: Any, kind: type, bounds: Mapping[str, float]) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < math.inf:
        raise SettingError(name, f"must be a number, not {value!r}")
    if kind is int and value != int(value):
        raise SettingError(name, f"must be a whole number, not {value!r}")
    for rule, limit in bounds.items():
        if not _BOUNDS[rule](value, limit):
            raise SettingError(name, f"must be {rule.replace('_', ' ')} {limit:,}, not {value!r}")
    return kind(value)
