"""What a trial reports. Free of torch, so that the driver and readers can hold these."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Epoch:
    epoch: int  # from 1
    train_nll: float  # the mean over the epoch's updates, with noise and dropout on
    valid_nll: float  # NaN in the last epoch of a trial that diverged
    seconds: float  # since the trial began, as are `updates`
    updates: int
    learning_rate: float
    grad_norm: float  # the mean over the epoch's finite gradients, before clipping
    clipped_fraction: float
    skipped_updates: int  # in this epoch
    timestamp: float  # Unix time at the epoch's end
    flow_penalty: float | None = None  # when the regulariser is on
    error_rate: float | None = None  # on the validation split of a generated task


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What must be alike for equal seeds to give equal results, and for `seconds` to compare."""

    device: str  # "cpu", or the GPU's name
    instruction_set: str  # the processor as the compiler names it ("znver5"), or "sm_90"
    scan: str  # "numba", "triton", "cudnn" or "eager"
    threads: int


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """The best weights on the test split, with noise and dropout off."""

    test_nll: float
    test_nll_per_piece: float  # the mean of the pieces' means
    train_nll: float
    error_rate: float | None  # generated tasks only
    piece_nll: np.ndarray  # float64 [test pieces]: NLL summed over each piece's scored frames
    piece_frames: np.ndarray  # int64 [test pieces]
    # float64 [k]: root-mean-square norm of the gradient that one validation frame's loss sends to
    # the state k = 0, 1, ... steps before it, with the initial and with the best weights.
    flow_before: np.ndarray
    flow_after: np.ndarray
    # Music only, [frames, 88]: the start of the first test piece (uint8), and the probability
    # predicted for each key (float16).
    roll: np.ndarray | None
    prediction: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class Result:
    status: Literal["complete", "pruned", "diverged"]
    history: list[Epoch]  # every epoch, those before an interruption too
    best_epoch: int | None  # None, like `valid_nll` and `checkpoint`, if no epoch was usable
    valid_nll: float | None
    updates_to_solve: int | None  # generated tasks: None if unsolved
    hidden_size: int
    parameters: int  # trainable
    total_parameters: int  # frozen ones too
    conditions: Conditions
    notes: list[str]  # to show the user once, such as why a cell ran on the eager loop
    checkpoint: bytes | None  # the best epoch's weights, as the content of a .ckpt file
    assessment: Assessment | None  # when asked for, and only if complete

    @property
    def seconds(self) -> float:
        return self.history[-1].seconds
