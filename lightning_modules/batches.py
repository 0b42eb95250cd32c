"""Which pieces make each batch, and how a ragged batch is laid out in rows with no padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import int64

from lightning_modules.scan.cpu.jit import array, kernel
from lightning_modules.sequences import FreshSequences, Sequences

# Lightning's own cost for a step exceeds a small update's, so one step carries this many batches.
_BATCHES_PER_STEP = 1024
_FRESH_BATCHES_PER_STEP = 64  # fewer, because all their frames are drawn at once


class Batch(NamedTuple):
    sequences: Sequences
    pieces: np.ndarray  # int64, longest first, so that those still running are always a prefix
    shifts: np.ndarray  # int64: how many keys to move each piece up by

    @property
    def steps(self) -> int:
        offsets, longest = self.sequences.offsets, self.pieces.item(0)
        return offsets.item(longest + 1) - offsets.item(longest)

    def part(self, members: slice) -> "Batch":
        return Batch(self.sequences, self.pieces[members], self.shifts[members])


class Window(NamedTuple):
    """Some consecutive steps of a batch. Rows run through the pieces of one step, then the next."""

    start: int  # the step of the first rows, within their pieces
    first: np.ndarray  # [steps + 1]: the first row of each step
    inputs: np.ndarray  # [2, rows]: the frame to read (-1: zeros), and the member of the batch
    targets: np.ndarray  # [3, scored rows]: the frame to predict, the member, and the row


def window(batch: Batch, start: int, stop: int) -> Window:
    data = batch.sequences
    lag = int(data.inputs is None)
    return Window(start, *_lay_out(data.offsets, batch.pieces, start, stop, lag, data.scored or 0))


@kernel(array(int64, 1), array(int64, 1), int64, int64, int64, int64)
def _lay_out(
    offsets: np.ndarray, pieces: np.ndarray, start: int, stop: int, lag: int, scored: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, steps = 0, 0
    for piece in pieces:
        length = max(0, min(offsets[piece + 1] - offsets[piece], stop) - start)
        rows, steps = rows + length, max(steps, length)
    first = np.empty(steps + 1, np.int64)
    inputs, targets = np.empty((2, rows), np.int64), np.empty((3, rows), np.int64)
    row, count = 0, 0
    for step in range(start, start + steps):
        first[step - start] = row
        for member in range(len(pieces)):
            piece = pieces[member]
            frame = offsets[piece] + step
            left = offsets[piece + 1] - frame
            if left <= 0:
                break
            inputs[0, row] = frame - lag if step >= lag else -1
            inputs[1, row] = member
            if scored == 0 or left <= scored:
                targets[0, count] = frame if scored == 0 else (piece + 1) * scored - left
                targets[1, count] = member
                targets[2, count] = row
                count += 1
            row += 1
    first[steps] = row
    return first, inputs, targets[:, :count]


def sorted_batches(sequences: Sequences, size: int) -> list[Batch]:
    """Every piece once, with those of like length together. For scoring, where order is moot."""
    order = np.argsort(-sequences.lengths, kind="stable")
    return _cut(sequences, order, np.zeros_like(order), size)


def _cut(sequences: Sequences, order: np.ndarray, shifts: np.ndarray, size: int) -> list[Batch]:
    starts = range(0, len(order), size)
    return [Batch(sequences, order[at : at + size], shifts[at : at + size]) for at in starts]


@dataclass
class TrainingBatches:
    """A data loader whose items are lists of batches. Its order depends on (seed, epoch) alone."""

    split: Sequences | FreshSequences
    batch_size: int
    semitones: int
    seed: int
    epoch: int = 0

    def __post_init__(self) -> None:
        self._room = None
        if self.semitones and isinstance(self.split, Sequences):
            self._room = _room_to_shift(self.split, self.semitones)

    def __len__(self) -> int:
        if isinstance(self.split, FreshSequences):
            return -(-self.split.updates_per_epoch // _FRESH_BATCHES_PER_STEP)
        return -(-len(self.split) // (self.batch_size * _BATCHES_PER_STEP))

    def __iter__(self) -> Iterator[list[Batch]]:
        random = np.random.default_rng([self.seed, self.epoch])
        if isinstance(self.split, Sequences):
            batches = self._shuffled(self.split, random)
            for at in range(0, len(batches), _BATCHES_PER_STEP):
                yield batches[at : at + _BATCHES_PER_STEP]
            return
        for left in range(self.split.updates_per_epoch, 0, -_FRESH_BATCHES_PER_STEP):
            count = min(left, _FRESH_BATCHES_PER_STEP) * self.batch_size
            yield self._shuffled(self.split.draw(random, count), random)

    def _shuffled(self, sequences: Sequences, random: np.random.Generator) -> list[Batch]:
        order = random.permutation(len(sequences))
        batch = np.arange(len(order)) // self.batch_size
        order = order[np.lexsort((-sequences.lengths[order], batch))]
        shifts = np.zeros_like(order)
        if self._room is not None:
            shifts = random.integers(*self._room, endpoint=True)[order]
        return _cut(sequences, order, shifts, self.batch_size)


def _room_to_shift(music: Sequences, semitones: int) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's lowest and highest shift, so that no note falls off the keyboard."""
    used = np.maximum.reduceat(music.targets, music.offsets[:-1])
    below, above = used.argmax(1), used[:, ::-1].argmax(1)
    return -np.minimum(below, semitones), np.minimum(above, semitones)
