"""Everything that fixes a training run, apart from its data and seed. Free of torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lightning_modules.errors import SettingError
from lightning_modules.fields import Checked, bounded
from lightning_modules.options import CellChoice

MAX_WIDTH = 16_384
MAX_PARAMETERS = 500_000_000
DEFAULT_PARAMETER_BUDGET = 20_000


@dataclass(frozen=True, kw_only=True)
class Settings(Checked):
    cell: CellChoice = field(default_factory=lambda: CellChoice.parse("gru"))
    hidden_size: int | None = bounded(None, at_least=1, at_most=MAX_WIDTH)
    parameter_budget: int | None = bounded(None, at_least=1, at_most=MAX_PARAMETERS)
    layers: int = bounded(1, at_least=1, at_most=64)
    readout_layers: int = bounded(0, at_least=0, at_most=64)
    readout_size: int | None = bounded(None, at_least=1, at_most=MAX_WIDTH)
    direct: bool = False
    epochs: int = bounded(100, at_least=1, at_most=1_000_000)
    patience: int | None = bounded(20, at_least=1)
    batch_size: int = bounded(8, at_least=1, at_most=65_536)
    bptt_steps: int | None = bounded(None, at_least=1)
    optimizer: Literal["sgd", "rmsprop", "adam"] = "adam"
    learning_rate: float = bounded(0.003, above=0)
    momentum: float = bounded(0.0, at_least=0, below=1)
    weight_decay: float = bounded(0.0, at_least=0)
    schedule: Literal["constant", "linear", "cosine", "plateau"] = "constant"
    clip: Literal["none", "norm", "element"] = "norm"
    clip_threshold: float = bounded(1.0, above=0)
    flow_weight: float = bounded(0.0, at_least=0)
    flow_decay: float = bounded(1.0, above=0, at_most=1)
    weight_noise: float = bounded(0.0, at_least=0)
    dropout: float = bounded(0.0, at_least=0, below=1)
    input_dropout: float = bounded(0.0, at_least=0, below=1)
    weight_average: float = bounded(0.0, at_least=0, below=1)
    augment_semitones: int = bounded(0, at_least=0, at_most=24)
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size is None and self.parameter_budget is None:
            object.__setattr__(self, "parameter_budget", DEFAULT_PARAMETER_BUDGET)
        elif self.hidden_size is not None and self.parameter_budget is not None:
            raise SettingError("hidden_size", "and parameter_budget both set the width. Keep one.")

    def idle(self, *, music: bool) -> dict[str, str]:
        """The dotted names of the settings that cannot act beside the others, each with why."""
        cell, options = self.cell.name, self.cell.options
        variant = options.get("variant") if cell == "lstm" else None
        no_leaks = cell == "leaky" and options["fraction"] == 0
        rules = [
            (cell == "esn", ["flow_weight", "flow_decay"], "an esn's reservoir is frozen"),
            (self.flow_weight == 0, ["flow_decay"], "flow_weight is 0"),
            (self.readout_layers == 0, ["readout_size"], "readout_layers is 0"),
            (self.clip == "none", ["clip_threshold"], "clip is none"),
            (self.optimizer == "adam", ["momentum"], "adam has no momentum setting"),
            (not music, ["augment_semitones"], "the data is not music"),
            (variant == "no_peepholes", ["cell.peepholes"], "the variant has no peepholes"),
            (variant == "no_forget_gate", ["cell.forget_bias"], "the variant has no forget gate"),
            (no_leaks, ["cell.time_constants", "cell.learned"], "no unit leaks"),
        ]
        return {key: why for holds, keys, why in reversed(rules) if holds for key in keys}

    def to_mapping(self) -> dict[str, Any]:
        """Plain values that `from_mapping` reads back, with only the size key that is in use."""
        values = {name: getattr(self, name) for name in self.names()}
        del values["hidden_size" if self.hidden_size is None else "parameter_budget"]
        return values | {"cell": self.cell.to_mapping()}
