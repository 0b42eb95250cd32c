"""Values that a search chooses."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lightning_modules.errors import SettingError
from lightning_modules.fields import suggestion

KINDS = ("uniform", "log_uniform", "integer", "log_integer", "choice")
MAX_CHOICES = 1000

Label = None | bool | int | float | str


@dataclass(frozen=True)
class Range:
    kind: str
    values: tuple[Any, ...]  # the two bounds, both included, or the choices

    @property
    def low(self) -> Any:
        return self.values[0]

    @property
    def high(self) -> Any:
        return self.values[-1]

    @property
    def labels(self) -> list[Label]:
        """The choices as a sampler can store them: a list or a mapping becomes its text."""
        return [as_text(v) if isinstance(v, list | tuple | dict) else v for v in self.values]

    def draw(self, name: str, suggest: "Suggest") -> Any:
        drawn = suggest(name, self)
        return self.values[self.labels.index(drawn)] if self.kind == "choice" else drawn

    def to_mapping(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.values)}


# Given a parameter's name and its range, returns a number in it, or one of a choice's labels.
Suggest = Callable[[str, Range], Any]


def as_text(value: Any) -> str:
    """A value on one line, the way a study file has it."""
    if isinstance(value, Range):
        value = value.to_mapping()
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_text, value)) + "]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)


def is_range(value: Any) -> bool:
    return isinstance(value, dict) and "name" not in value and any(key in KINDS for key in value)


def parse_value(where: str, value: Any, check: Callable[[Any], Any]) -> Any:
    """A fixed value or a `Range`. `check` returns a fixed value's plain form, or raises."""
    if not is_range(value):
        try:
            return check(value)
        except SettingError as error:
            if isinstance(value, dict) and len(value) == 1:
                kind = next(iter(value))
                problem = f"is not a kind of range. {suggestion(kind, KINDS)}"
                raise SettingError(f"{where}.{kind}", problem) from None
            if isinstance(value, list) and "a list of" not in error.problem:
                problem = f"is a list. To search it write {{choice: {as_text(value)}}}"
                raise SettingError(where, f"{problem}, and to compare it use sweep.") from None
            raise
    kind, listed = parse_range(where, value)
    if kind == "choice":
        values = tuple(check(item) for item in listed)
        for index, item in enumerate(values):
            if item in values[:index]:
                raise SettingError(where, f"has the choice {as_text(item)} twice")
        return Range(kind, values) if len(values) > 1 else values[0]
    whole = kind.endswith("integer")
    low, high = (int(bound) if whole else float(bound) for bound in listed)
    checked = check(low), check(high)
    if isinstance(checked[0], int) and not whole:
        advice = kind.replace("uniform", "integer")
        raise SettingError(where, f"is a whole number, so use {advice} in place of {kind}")
    return Range(kind, (low, high)) if low < high else checked[0]


def parse_range(where: str, value: dict[str, Any]) -> tuple[str, list[Any]]:
    """The kind of a range and its list, checked for all that does not depend on the setting."""
    if len(value) > 1:
        raise SettingError(where, f"must be one range, but it has {' and '.join(value)}")
    ((kind, listed),) = value.items()
    if kind == "choice":
        if not isinstance(listed, list) or not 0 < len(listed) <= MAX_CHOICES:
            raise SettingError(where, f"needs a list of 1 to {MAX_CHOICES:,} values after choice")
        if any(map(is_range, listed)):
            raise SettingError(where, "cannot have a range among its choices")
        return kind, listed
    if not isinstance(listed, list) or len(listed) != 2 or not all(map(_is_number, listed)):
        raise SettingError(where, f"needs two numbers, {kind}: [low, high], not {as_text(listed)}")
    low, high = listed
    if low > high:
        raise SettingError(where, f"has reversed bounds. Write {kind}: {as_text([high, low])}")
    if kind.startswith("log") and low <= 0:
        raise SettingError(where, f"is a logarithmic range, so it must start above 0, not at {low}")
    if kind.endswith("integer") and (low != int(low) or high != int(high)):
        raise SettingError(where, f"needs whole numbers after {kind}, not {as_text(listed)}")
    return kind, listed


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.ldexp(1, 1000)
