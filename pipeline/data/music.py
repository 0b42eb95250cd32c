"""Piano rolls: uint8 [frames, 88], whose first column is MIDI note 21."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_modules.errors import InputError
from lightning_modules.sequences import Dataset, Layout, Sequences
from pipeline.data.splits import join

KEYS = 88
LOWEST_NOTE = 21
LAYOUT = Layout(kind="binary", inputs=KEYS, outputs=KEYS)
GRID_OPTIONS = ("steps_per_quarter", "frames_per_second")
MAX_ROLL_FRAMES = 1_000_000
MAX_TOTAL_FRAMES = 100_000_000

# How much each semitone above the tonic sounds, in major and in minor: the Bellman-Budge profiles.
_PROFILES = np.array(
    [
        [16.80, 0.86, 12.95, 1.41, 13.49, 11.93, 1.25, 20.28, 1.80, 8.04, 0.62, 10.57],
        [18.16, 0.69, 12.99, 13.34, 1.07, 11.15, 1.38, 21.07, 7.49, 1.53, 0.92, 10.21],
    ]
)
_SHIFTS = np.arange(-6, 6)
_TEMPLATES = np.array(
    [np.roll(_PROFILES, -shift, axis=1) for shift in _SHIFTS]
)  # [shift, mode, 12]
_TEMPLATES -= _TEMPLATES.mean(axis=2, keepdims=True)
_TEMPLATES /= np.linalg.norm(_TEMPLATES, axis=2, keepdims=True)


def roll_of_notes(notes: np.ndarray, *, to_c: bool = False) -> tuple[np.ndarray, int]:
    """Draws int64 [notes, 3] of (pitch, first frame, end frame), each at least one frame long.

    Returns the roll, and the count of notes that lie off the keyboard.
    """
    pitches, starts, ends = notes.T
    ends = np.maximum(ends, starts + 1)
    keys = pitches - LOWEST_NOTE + (_shift_to_c(pitches, ends - starts) if to_c else 0)
    kept = (keys >= 0) & (keys < KEYS)
    if not kept.any():
        raise InputError("has no note from 21 to 108")
    frames = int(ends[kept].max())
    check_piece_length(frames)
    changes = np.zeros((frames + 1, KEYS), np.int32)
    np.add.at(changes, (starts[kept], keys[kept]), 1)
    np.add.at(changes, (ends[kept], keys[kept]), -1)
    return (np.cumsum(changes, axis=0, out=changes)[:-1] > 0).view(np.uint8), int((~kept).sum())


def _shift_to_c(pitches: np.ndarray, lengths: np.ndarray) -> int:
    """The semitones to C major or minor. Key signatures are too often absent or wrong to use."""
    sounding = np.bincount(pitches % 12, weights=lengths, minlength=12)
    # Rounded, so that a tie falls the same way on every machine.
    return int(_SHIFTS[(_TEMPLATES @ sounding).max(axis=1).round(6).argmax()])


def regrid(rolls: Sequences, steps_per_quarter: int, wanted: int) -> Sequences:
    """Each new frame is the one that sounds at its start."""
    if not len(rolls):
        return rolls
    pieces = []
    for roll in np.split(rolls.targets, rolls.offsets[1:-1]):
        starts = np.arange(0, len(roll) * wanted, steps_per_quarter)
        pieces.append(roll[starts // wanted])
    return Sequences.from_pieces(pieces)


def grid_of(encoding: Mapping[str, Any]) -> dict[str, Any]:
    """The one option that says what a frame is, or nothing if that is unknown."""
    return {key: encoding[key] for key in GRID_OPTIONS if encoding.get(key) is not None}


def check_piece_length(frames: int) -> None:
    if frames > MAX_ROLL_FRAMES:
        raise InputError(f"has {frames:,} frames, and a piece's limit is {MAX_ROLL_FRAMES:,}")


def check_total_length(frames: int) -> None:
    if frames > MAX_TOTAL_FRAMES:
        raise InputError(f"holds more than the limit of {MAX_TOTAL_FRAMES:,} frames")


def dropped_notes(count: int) -> list[str]:
    return [f"Notes outside the 88 keys (21 to 108) were dropped: {count:,}."] if count else []


def music_dataset(rolls: Mapping[str, Sequence[np.ndarray]], encoding: dict[str, Any]) -> Dataset:
    return Dataset(domain="music", layout=LAYOUT, encoding=encoding, **join(rolls))
