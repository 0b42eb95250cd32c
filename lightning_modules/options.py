"""Which cell to use, and the built-in cells' options. Free of torch, so that it imports quickly."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lightning_modules.errors import SettingError
from lightning_modules.fields import Checked, bounded, suggestion


@dataclass(frozen=True, kw_only=True)
class TanhOptions(Checked):
    init_scale: float | None = bounded(None, above=0, at_most=100)
    spectral_radius: float | None = bounded(None, above=0, at_most=100)


@dataclass(frozen=True, kw_only=True)
class LSTMOptions(Checked):
    peepholes: bool = False
    forget_bias: float = bounded(1.0, at_least=-100, at_most=100)
    variant: Literal[
        "standard",
        "no_input_gate",
        "no_forget_gate",
        "no_output_gate",
        "no_input_activation",
        "no_output_activation",
        "no_peepholes",
        "coupled",
        "full_gate_recurrence",
    ] = "standard"


@dataclass(frozen=True, kw_only=True)
class GRUOptions(Checked):
    reset: Literal["before", "after"] = "before"
    keep_bias: float = bounded(0.0, at_least=-100, at_most=100)


@dataclass(frozen=True, kw_only=True)
class LeakyOptions(Checked):
    fraction: float = bounded(0.25, at_least=0, at_most=1)
    time_constants: tuple[float, float] = bounded((5.0, 50.0), at_least=1, at_most=1_000_000)
    learned: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.time_constants
        if low > high:
            raise SettingError("time_constants", f"must be [low, high], not [{low:g}, {high:g}]")


@dataclass(frozen=True, kw_only=True)
class SkipOptions(Checked):
    delay: int = bounded(4, at_least=2, at_most=10_000)
    long_only: float = bounded(0.0, at_least=0, at_most=1)


@dataclass(frozen=True, kw_only=True)
class ClockworkOptions(Checked):
    groups: int = bounded(4, at_least=1, at_most=20)


@dataclass(frozen=True, kw_only=True)
class ESNOptions(Checked):
    spectral_radius: float = bounded(0.9, above=0, at_most=100)
    leak_rate: float = bounded(1.0, above=0, at_most=1)
    input_scale: float = bounded(1.0, above=0, at_most=1000)
    density: float = bounded(0.1, above=0, at_most=1)


OPTIONS: dict[str, type[Checked]] = {
    "tanh": TanhOptions,
    "lstm": LSTMOptions,
    "gru": GRUOptions,
    "leaky": LeakyOptions,
    "skip": SkipOptions,
    "clockwork": ClockworkOptions,
    "esn": ESNOptions,
}


@dataclass(frozen=True)
class CellChoice:
    """A family's name or `file.py:Class`, and the keyword arguments of its constructor."""

    name: str
    options: dict[str, Any]

    @property
    def built_in(self) -> bool:
        return self.name in OPTIONS

    @classmethod
    def parse(cls, value: Any) -> "CellChoice":
        """Reads a name, or a mapping of `name` and options. Built-in defaults are filled in."""
        if isinstance(value, CellChoice):
            return value
        options = dict(value) if isinstance(value, Mapping) else {"name": value}
        name = options.pop("name", None)
        if not isinstance(name, str):
            raise SettingError("cell", f"must be a name or a mapping with a name, not {value!r}")
        file, _, class_name = name.rpartition(":")
        if file.endswith(".py") and class_name.isidentifier():
            return cls(name, options)
        if name.lower() not in OPTIONS:
            hint = suggestion(name, [*OPTIONS, "file.py:Class"])
            raise SettingError("cell", f"cannot be {name!r}. {hint}")
        try:
            checked = OPTIONS[name.lower()].from_mapping(options)
        except SettingError as error:
            raise SettingError(f"cell.{error.key}", error.problem) from None
        return cls(name.lower(), dataclasses.asdict(checked))

    def to_mapping(self) -> dict[str, Any]:
        options = {k: list(v) if isinstance(v, tuple) else v for k, v in self.options.items()}
        return {"name": self.name, **options}
