"""A trained model as a file: plain values and tensors only, so that loading one runs no code."""

import dataclasses
import io
import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_modules.errors import InputError
from lightning_modules.network import Network, build_network
from lightning_modules.sequences import Dataset, Layout, Sequences
from lightning_modules.settings import Settings

if TYPE_CHECKING:  # a trained net needs no Lightning, and its import would double the wait
    from lightning_modules.engines.base import Engine, Score
    from lightning_modules.model import SequenceModel

FORMAT = 1


@dataclass(frozen=True)
class Trained:
    network: Network  # on the CPU, wherever it was trained
    settings: Settings
    domain: str
    encoding: dict[str, Any]

    @cached_property
    def _engine(self) -> "Engine":
        from lightning_modules.engines.choice import choose_engine  # sampling needs no kernels

        return choose_engine(self.network, self.settings, torch.get_num_threads(), None)[0]

    def score(self, sequences: Sequences) -> "Score":
        return self._engine.score(sequences)


def weights_of(model: "SequenceModel") -> dict[str, Tensor]:
    """Copies on the CPU, without the padding that they have in training."""
    weights = model.state_dict().items()
    return {name: torch.empty(w.shape, dtype=w.dtype).copy_(w) for name, w in weights}


def to_bytes(content: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    torch.save({"format": FORMAT, **content}, file)
    return file.getvalue()


def from_bytes(content: bytes) -> dict[str, Any]:
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def checkpoint_bytes(model: "SequenceModel", weights: dict[str, Tensor], data: Dataset) -> bytes:
    # The width is stored as found, so that the file does not depend on how a budget is counted.
    size = {"hidden_size": model.network.size, "parameter_budget": None, "device": "auto"}
    return to_bytes(
        {
            "settings": dataclasses.replace(model.settings, **size).to_mapping(),  # type: ignore[arg-type]
            "layout": dataclasses.asdict(data.layout),
            "domain": data.domain,
            "encoding": data.encoding,
            "state_dict": weights,
        }
    )


def load_checkpoint(path: str | Path, cell_source: str | None = None) -> Trained:
    """`cell_source` is the text of the user's cell file, if the model has such a cell."""
    try:
        stored = from_bytes(Path(path).expanduser().read_bytes())
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError):
        stored = None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not isinstance(stored, dict) or "format" not in stored:
        raise InputError(f"{path} is not an rnnstudy checkpoint, or it is damaged.")
    if stored["format"] != FORMAT:
        raise InputError(f"{path} has format {stored['format']}. Upgrade rnnstudy to read it.")
    if not stored.keys() >= {"settings", "layout", "domain", "encoding", "state_dict"}:
        raise InputError(f"{path} is not an rnnstudy checkpoint: it holds no model.")
    settings, layout = Settings.from_mapping(stored["settings"]), Layout(**stored["layout"])
    network = build_network(settings, layout, cell_source)
    try:
        torch.nn.ModuleDict({"network": network}).load_state_dict(stored["state_dict"])
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise InputError(f"{path} does not fit the cell {settings.cell.name}: {detail}") from error
    return Trained(network.eval(), settings, stored["domain"], stored["encoding"])
