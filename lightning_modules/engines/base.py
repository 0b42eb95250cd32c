"""Training and scoring in terms of a few steps that each engine supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_modules.batches import Batch, Window, sorted_batches, window
from lightning_modules.gradients import Optimizer
from lightning_modules.network import Network
from lightning_modules.sequences import ReservoirStates, Sequences
from lightning_modules.settings import Settings
from lightning_modules.weights import FlatWeights, WeightAverage


class Cut(NamedTuple):
    """A window of a batch, and each layer's history, which an engine replaces as it goes."""

    batch: Batch
    window: Window
    histories: list[Any]

    @property
    def continues(self) -> bool:
        return self.window.start + len(self.window.first) - 1 < self.batch.steps


class Update(NamedTuple):
    """What one update saw. On a GPU the numbers are tensors, so that nothing waits for them."""

    frames: int
    nll: Any  # summed over the frames
    flow_penalty: Any
    norm: Any  # of the gradient before clipping. If it is not finite, the update was skipped
    peak: Any  # its largest entry's size


@dataclass(frozen=True)
class Score:
    piece_nll: np.ndarray  # summed over each piece's scored frames
    piece_frames: np.ndarray
    error_rate: float | None  # for tasks: the share of pieces with any scored frame wrong

    @property
    def nll(self) -> float:
        return float(self.piece_nll.sum() / self.piece_frames.sum())

    @property
    def nll_per_piece(self) -> float:
        return float(np.mean(self.piece_nll / self.piece_frames))


class Engine(ABC):
    name: str
    scoring_pieces: int  # how many pieces to score at once
    scoring_rows: int  # and about how many of their frames

    def __init__(self, network: Network, settings: Settings) -> None:
        self.network, self.settings = network, settings
        self.weights = FlatWeights(network)
        self.optimizer = Optimizer(settings, self.weights.values)
        self.average = WeightAverage(self.weights.values, settings.weight_average)
        self.flow_weight = 0.0 if network.frozen else settings.flow_weight  # before any decay
        self._depth = len(network.layers)

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Fixes the noise and dropout that follow."""

    @abstractmethod
    def perturb(self) -> None:
        """Readies the weights for one update, with any noise, which `update` takes off again."""

    @abstractmethod
    def backpropagate(
        self, cuts: Sequence[Cut], frames: int, flow_weight: float
    ) -> tuple[Any, Any]:
        """Sets `weights.gradient` for the loss over `frames`. Returns (total NLL, flow penalty)."""

    @abstractmethod
    def update(self, rate: float) -> tuple[Any, Any]:
        """Clips and applies the gradient if it is finite, and clears it. Returns (norm, peak)."""

    @abstractmethod
    def evaluate(self, cut: Cut, lane: int) -> tuple[np.ndarray, torch.Tensor, torch.Tensor]:
        """The scored rows' NLL, outputs and dense targets, with noise and dropout off."""

    @abstractmethod
    def top_states(self, cut: Cut, lane: int) -> np.ndarray:
        """[rows, size], with noise and dropout off."""

    def divide(self, batch: Batch) -> list[Batch]:
        """Parts of a batch that are better run apart. Their gradients are summed."""
        return [batch]

    def spread(self, work: Callable[[Any, int], Any], items: Sequence[Any]) -> None:
        """Calls `work(item, lane)` on each item with the current weights, perhaps in threads."""
        for item in items:
            work(item, 0)

    def train(self, batch: Batch, rate: float, flow_weight: float) -> list[Update]:
        """One update for each window of `bptt_steps` that has a frame to score."""
        parts = [(part, [None] * self._depth) for part in self.divide(batch)]
        steps = batch.steps
        span = self.settings.bptt_steps or steps
        updates = []
        for start in range(0, steps, span):
            cuts, frames = [], 0
            for part, histories in parts:
                if start == 0 or start < part.steps:
                    rows = window(part, start, start + span)
                    cuts.append(Cut(part, rows, histories))
                    frames += rows.targets.shape[1]
            if frames:
                self.perturb()
                losses = self.backpropagate(cuts, frames, flow_weight)
                updates.append(Update(frames, *losses, *self.update(rate)))
                self.average.follow()
            else:
                self.spread(self.top_states, cuts)
        return updates

    def cuts(self, batch: Batch) -> Iterable[Cut]:
        """A whole batch in windows of bounded size. State carries over, so nothing is lost."""
        histories = [None] * self._depth
        # Frames that are not scored pass through no read-out, so more of them fit in cache.
        rows = self.scoring_rows * (1 if batch.sequences.scored is None else 4)
        span = max(rows // len(batch.pieces), self.network.layers[0].cell.depth)
        for start in range(0, batch.steps, span):
            yield Cut(batch, window(batch, start, start + span), histories)

    def score(self, sequences: Sequences) -> Score:
        nll, mistakes = np.zeros(len(sequences)), np.zeros(len(sequences))
        is_task = sequences.scored is not None

        def work(batch: Batch, lane: int) -> None:
            for cut in self.cuts(batch):
                rows, outputs, targets = self.evaluate(cut, lane)
                members, count = cut.window.targets[1], len(batch.pieces)
                nll[batch.pieces] += np.bincount(members, rows, count)
                if is_task and (wrong := self.network.head.wrong(outputs, targets)) is not None:
                    mistakes[batch.pieces] += np.bincount(members, wrong.cpu().numpy(), count)

        self.spread(work, sorted_batches(sequences, self.scoring_pieces))
        error_rate = float(np.mean(mistakes > 0)) if is_task else None
        return Score(nll, sequences.scored_frames, error_rate)

    def reservoir_states(self, sequences: Sequences) -> ReservoirStates:
        """For sequences in which every frame is scored."""
        states = np.empty((len(sequences.targets), self.network.size), np.float32)

        def work(batch: Batch, lane: int) -> None:
            for cut in self.cuts(batch):
                states[cut.window.targets[0]] = self.top_states(cut, lane)

        self.spread(work, sorted_batches(sequences, self.scoring_pieces))
        return ReservoirStates(offsets=sequences.offsets, targets=sequences.targets, inputs=states)
