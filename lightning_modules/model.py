"""The Lightning module: any cell, a head, and the training remedies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule

from lightning_modules.batches import Batch, TrainingBatches
from lightning_modules.engines.autograd import dense_frames
from lightning_modules.engines.base import Engine, Score, Update
from lightning_modules.engines.choice import choose_engine
from lightning_modules.engines.fused import flushing_denormals
from lightning_modules.gradients import learning_rate
from lightning_modules.network import build_network
from lightning_modules.sequences import Dataset, FreshSequences, Layout, Sequences
from lightning_modules.settings import Settings

_RESERVOIR_CACHE_BYTES = 2**30
_BASE_RATE_ENTRIES = 2**22  # how much of the training targets the read-out's first bias looks at


@dataclass(frozen=True, kw_only=True)
class EpochTotals:
    train_nll: float
    learning_rate: float
    grad_norm: float
    clipped_fraction: float
    updates: int
    skipped_updates: int
    flow_penalty: float | None


class SequenceModel(LightningModule):
    """Predicts each frame from those before it. After `use(data)`, a `Trainer` can fit it.

    One Lightning step carries many updates, and each epoch's figures are logged once.
    """

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        *,
        cell_source: str | None = None,
        threads: int = 1,
        scan: str | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings, self.threads, self.scan = settings, threads, scan
        self.network = build_network(settings, layout, cell_source)
        self.notes: list[str] = []
        self.epoch = 0  # how many have ended, those before an interruption too
        self.valid_nlls: list[float] = []
        self.validation: Score | None = None  # of the current epoch
        self._splits: dict[str, Any] = {}
        # An engine holds views and packed copies of the weights, which these would leave behind.
        self.register_load_state_dict_post_hook(self._drop_engine)

    @cached_property
    def engine(self) -> Engine:
        """Made on first use, for the device and dtype that the weights have then."""
        engine, notes = choose_engine(self.network, self.settings, self.threads, self.scan)
        self.notes += [note for note in notes if note not in self.notes]
        return engine

    def _drop_engine(self, *_: Any) -> None:
        vars(self).pop("engine", None)
        self._splits.pop("scored", None)  # it may hold a reservoir's states

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "engine"}

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        before = self.network.weight.data_ptr()
        super()._apply(fn, recurse)
        if self.network.weight.data_ptr() != before:
            self._drop_engine()
        return self

    def use(self, data: Dataset, seed: int) -> None:
        """Draws the initial weights, on the CPU, and keeps the splits that training needs."""
        self.seed, self._splits = seed, {"train": data.train, "valid": data.valid}
        sample = data.train
        if isinstance(sample, FreshSequences):
            sample = sample.draw(np.random.default_rng(seed), 256)
        stride = 1 + len(sample.targets) * data.layout.outputs // _BASE_RATE_ENTRIES
        targets = torch.tensor(sample.targets[::stride])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.network.initialise(dense_frames(targets, data.layout.outputs, torch.float32))
        self._drop_engine()

    def score(self, sequences: Sequences) -> Score:
        return self.engine.score(sequences)

    def configure_optimizers(self) -> None:
        """The engine updates the weights, in the same pass as it clips their gradient."""

    def train_dataloader(self) -> TrainingBatches:
        settings, split = self.settings, self._splits["train"]
        if not (settings.input_dropout or settings.augment_semitones):
            split = self._through_reservoir(split)
        self._batches = TrainingBatches(
            split, settings.batch_size, settings.augment_semitones, self.seed, self.epoch
        )
        return self._batches

    def val_dataloader(self) -> list[str]:
        return ["valid"]  # one step scores the whole split

    def _through_reservoir(self, split: Any) -> Any:
        """A frozen net's states never change, so they are computed once if they fit in memory."""
        if not self.network.frozen or isinstance(split, FreshSequences) or split.scored:
            return split
        if self.settings.direct:
            return split
        fits = 4 * len(split.targets) * self.network.size <= _RESERVOIR_CACHE_BYTES
        return self.engine.reservoir_states(split) if fits else split

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # it only names pieces. The engine keeps the frames on the device

    def on_train_epoch_start(self) -> None:
        self._rate = learning_rate(self.settings, self.epoch, self.valid_nlls)
        self._flow_weight = self.engine.flow_weight * self.settings.flow_decay**self.epoch
        self._updates: list[np.ndarray] = []
        self.engine.seed(hash((self.seed, self.epoch)) % 2**63)  # stable, for whole numbers

    def training_step(self, batches: Sequence[Batch], index: int) -> None:
        train, updates = self.engine.train, []
        with flushing_denormals():
            for batch in batches:
                updates += train(batch, self._rate, self._flow_weight)
        self._updates.append(_as_table(updates))

    def validate(self) -> Score:
        """Scores the validation split for the current epoch, with any averaged weights."""
        if "scored" not in self._splits:
            self._splits["scored"] = self._through_reservoir(self._splits["valid"])
        with self.engine.average.in_place():
            self.validation = self.score(self._splits["scored"])
        return self.validation

    def validation_step(self, split: str, index: int) -> None:
        self.log("valid_nll", self.validate().nll, batch_size=1)

    def on_train_epoch_end(self) -> None:
        if not self.trainer.barebones:
            self.log("train_nll", self.totals().train_nll)
        if self.validation is not None:
            self.valid_nlls.append(self.validation.nll)
        self._batches.epoch = self.epoch = self.epoch + 1
        self.validation = None

    def release(self) -> None:
        """Lets go of the buffers and the data now. A `Trainer` keeps its module in a cycle."""
        self._drop_engine()
        self._splits.clear()
        if hasattr(self, "_batches"):
            vars(self._batches).clear()

    def totals(self) -> EpochTotals:
        """Of the current epoch."""
        settings = self.settings
        table = np.concatenate(self._updates, axis=1)
        frames, nll, penalty, norm, peak = table[:, np.isfinite(table[3])]
        applied = len(norm) or np.nan
        size = {"none": np.zeros_like(norm), "norm": norm, "element": peak}[settings.clip]
        return EpochTotals(
            train_nll=float(nll.sum() / (frames.sum() or np.nan)),
            learning_rate=self._rate,
            grad_norm=float(norm.sum() / applied),
            clipped_fraction=float(
                np.count_nonzero(size > settings.clip_threshold) / table.shape[1]
            ),
            updates=table.shape[1],
            skipped_updates=table.shape[1] - len(norm),
            flow_penalty=float(penalty.sum() / applied) if self.engine.flow_weight else None,
        )


def _as_table(updates: Sequence[Update]) -> np.ndarray:
    """float64 [fields, updates], read from the device once."""
    return np.array(
        [
            torch.stack(field).cpu().numpy() if isinstance(field[0], torch.Tensor) else field
            for field in zip(*updates, strict=True)
        ],
        np.float64,
    )
