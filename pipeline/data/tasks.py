"""The long-memory tasks of Pascanu, Mikolov and Bengio (2013), drawn a whole batch at a time."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_modules.sequences import Dataset, FreshSequences, Layout, Sequences
from pipeline.data.options import TaskOptions

HELD_OUT_PIECES = 10_000
_PATTERN = 5
_ORDER_TENTHS = {2: (1, 5), 3: (1, 3, 6)}  # the tenths of a piece in which an A or a B stands


@dataclass(frozen=True, kw_only=True)
class Task:
    task: str
    length: int
    bits: int = 2  # temporal_order only

    @property
    def layout(self) -> Layout:
        if self.task in ("addition", "multiplication"):
            return Layout(kind="regression", inputs=2, outputs=1)
        sizes = {
            "temporal_order": (6, 2**self.bits),
            "permutation": (100, 100),
            "memorization": (4, 2),
        }
        inputs, outputs = sizes[self.task]
        return Layout(kind="categorical", inputs=inputs, outputs=outputs)

    def draw(self, random: np.random.Generator, count: int) -> Sequences:
        if self.task in ("addition", "multiplication"):
            return self._arithmetic(random, count)
        inputs, targets = getattr(self, f"_{self.task}")(random, count)  # each [count, frames]
        return Sequences(
            offsets=np.arange(count + 1, dtype=np.int64) * inputs.shape[1],
            inputs=inputs.ravel(),
            targets=targets.astype(np.int32).ravel(),
            scored=targets.shape[1],
        )

    def _temporal_order(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        """Symbols 0 and 1 are A and B; the target reads them as a binary number."""
        inputs = random.integers(2, 6, (count, self.length), dtype=np.int32)
        targets = random.integers(2**self.bits, size=count)
        for index, tenth in enumerate(_ORDER_TENTHS[self.bits]):
            low, high = (-(-self.length * edge // 10) for edge in (tenth, tenth + 1))
            places = random.integers(low, high, count)
            inputs[np.arange(count), places] = targets >> (self.bits - 1 - index) & 1
        return inputs, targets[:, None]

    def _permutation(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        inputs = random.integers(2, 100, (count, self.length), dtype=np.int32)
        inputs[:, 0] = random.integers(2, size=count)
        return inputs, inputs[:, :1]

    def _memorization(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        """Symbols 0 and 1 make the pattern, 2 is the blank and 3 the cue."""
        inputs = np.full((count, self.length + 2 * _PATTERN + 1), 2, np.int32)
        inputs[:, :_PATTERN] = random.integers(2, size=(count, _PATTERN))
        inputs[:, _PATTERN + self.length] = 3
        return inputs, inputs[:, :_PATTERN]

    def _arithmetic(self, random: np.random.Generator, count: int) -> Sequences:
        """A frame is a value and a marker."""
        lengths = random.integers(self.length, -(-self.length * 11 // 10), count)
        offsets = np.concatenate([[0], np.cumsum(lengths)], dtype=np.int64)
        inputs = np.zeros((offsets[-1], 2), np.float32)
        inputs[:, 0] = random.random(offsets[-1], dtype=np.float32)
        first = offsets[:-1] + random.integers(lengths // 10)
        second = offsets[:-1] + random.integers(lengths // 10, lengths // 2)
        inputs[first, 1] = inputs[second, 1] = 1
        a, b = inputs[first, :1], inputs[second, :1]
        targets = (a + b) / 2 if self.task == "addition" else a * b
        return Sequences(offsets=offsets, inputs=inputs, targets=targets, scored=1)


def encoding_of(name: str, options: TaskOptions) -> dict[str, Any]:
    """The arguments of `Task`."""
    shape = dataclasses.asdict(options)
    del shape["updates_per_epoch"]
    return {"task": name, **shape}


def generate(name: str, options: TaskOptions) -> Dataset:
    task = Task(**encoding_of(name, options))
    # Arbitrary seeds, far from the small numbers that users give their trials.
    valid, test = (np.random.default_rng([0x7A5C_91E3, split]) for split in (1, 2))
    return Dataset(
        domain="task",
        layout=task.layout,
        train=FreshSequences(draw=task.draw, updates_per_epoch=options.updates_per_epoch),
        valid=task.draw(valid, HELD_OUT_PIECES),
        test=task.draw(test, HELD_OUT_PIECES),
        encoding=encoding_of(name, options),
    )
