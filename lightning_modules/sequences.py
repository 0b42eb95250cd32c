"""The data that a model trains on. NumPy only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

# Clocks count steps in float32, which is exact up to here.
MAX_FRAMES_PER_PIECE = 2**24


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a net reads and predicts in each frame.

    `kind` picks the head: independent on/off keys (`binary`), one of `outputs` symbols
    (`categorical`), a mixture of `components` diagonal Gaussians whose deviations never fall under
    `min_scale` (`real`), or a Gaussian of unit deviation, that is, squared error (`regression`).
    """

    kind: Literal["binary", "categorical", "real", "regression"]
    inputs: int
    outputs: int
    components: int = 20
    min_scale: float = 0.01


@dataclass(frozen=True, kw_only=True, eq=False)
class Sequences:
    """Pieces of unequal length, laid end to end.

    `inputs` and `targets` are C-contiguous, and each is one of: uint8 [frames, width] of 0 and 1;
    int32 [frames] of symbols, which the net sees one-hot; float32 [frames, width].
    """

    # int64 [pieces + 1]: piece i is frames offsets[i]:offsets[i + 1], and is not empty.
    offsets: np.ndarray
    targets: np.ndarray
    # None: a frame's input is the target before it, and zeros at the start of a piece.
    inputs: np.ndarray | None = None
    # k: only each piece's last k frames are scored, and `targets` holds just those, k to a piece.
    scored: int | None = None

    @classmethod
    def from_pieces(
        cls, targets: Sequence[np.ndarray], inputs: Sequence[np.ndarray] | None = None
    ) -> "Sequences":
        """Joins pieces in which every frame is scored."""
        return cls(
            offsets=np.cumsum([0, *map(len, targets)], dtype=np.int64),
            targets=np.ascontiguousarray(np.concatenate(targets)),
            inputs=None if inputs is None else np.ascontiguousarray(np.concatenate(inputs)),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def scored_frames(self) -> np.ndarray:
        """The count of scored frames in each piece."""
        return self.lengths if self.scored is None else np.full(len(self), self.scored)

    @property
    def input_frames(self) -> np.ndarray:
        return self.targets if self.inputs is None else self.inputs

    @cached_property
    def sparse(self) -> bool:
        """Whether so few inputs are on that gathering weights beats a matrix product."""
        sample = self.input_frames[:4096]
        return sample.ndim == 1 or int(np.count_nonzero(sample)) < sample.size / 4


class ReservoirStates(Sequences):
    """Sequences whose inputs are a frozen net's top states, so that only its read-out runs."""


@dataclass(frozen=True, kw_only=True)
class FreshSequences:
    """A training split that is generated as it is needed. `draw` must be picklable."""

    draw: Callable[[np.random.Generator, int], Sequences]  # (random source, count of pieces)
    updates_per_epoch: int


@dataclass(frozen=True, kw_only=True)
class Dataset:
    domain: Literal["music", "speech", "text", "arrays", "task"]
    layout: Layout
    train: Sequences | FreshSequences
    valid: Sequences
    test: Sequences
    # What it takes to prepare other data alike and to write samples out (an alphabet, a sample
    # rate). Checkpoints keep it, so it holds only numbers, text, lists and dicts.
    encoding: dict[str, Any] = field(default_factory=dict)
