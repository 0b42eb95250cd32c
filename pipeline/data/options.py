"""The options of each format of data. Free of NumPy, so that a study file is checked quickly."""

from dataclasses import dataclass
from typing import Literal

from lightning_modules.errors import SettingError
from lightning_modules.fields import Checked, bounded

DEFAULT_STEPS_PER_QUARTER = 2


@dataclass(frozen=True, kw_only=True)
class NoOptions(Checked):
    pass


@dataclass(frozen=True, kw_only=True)
class RollOptions(Checked):
    # What a frame is, which roll files do not say. It is for `sample` and `evaluate` only.
    steps_per_quarter: int | None = bounded(None, at_least=1, at_most=960)


@dataclass(frozen=True, kw_only=True)
class MidiOptions(Checked):
    steps_per_quarter: int | None = bounded(None, at_least=1, at_most=960)
    frames_per_second: float | None = bounded(None, at_least=0.1, at_most=1000)
    pedal: bool = False
    key: Literal["c"] | None = None
    split_by: Literal["piece", "folder"] = "piece"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps_per_quarter is None and self.frames_per_second is None:
            object.__setattr__(self, "steps_per_quarter", DEFAULT_STEPS_PER_QUARTER)
        elif self.steps_per_quarter is not None and self.frames_per_second is not None:
            raise SettingError(
                "frames_per_second", "and steps_per_quarter both set the grid. Keep one."
            )


@dataclass(frozen=True, kw_only=True)
class SpeechOptions(Checked):
    length: int = bounded(500, at_least=30, at_most=10_000_000)


@dataclass(frozen=True, kw_only=True)
class AudioOptions(SpeechOptions):
    sample_rate: int | None = bounded(None, at_least=100, at_most=384_000)
    split_by: Literal["piece", "folder"] = "piece"


@dataclass(frozen=True, kw_only=True)
class TextOptions(Checked):
    length: int = bounded(200, at_least=2, at_most=10_000_000)


@dataclass(frozen=True, kw_only=True)
class ArrayOptions(Checked):
    kind: Literal["binary", "categorical", "real"] | None = None
    length: int | None = bounded(None, at_least=2, at_most=10_000_000)
    components: int = bounded(20, at_least=1, at_most=1000)


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Checked):
    length: int = bounded(100, at_least=10, at_most=10_000)
    updates_per_epoch: int = bounded(1000, at_least=1, at_most=100_000_000)


@dataclass(frozen=True, kw_only=True)
class OrderOptions(TaskOptions):
    bits: int = bounded(2, at_least=2, at_most=3)
