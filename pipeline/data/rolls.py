"""Piano-roll files, in the layouts in which the published sets circulate."""

import io
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightning_modules.errors import InputError
from lightning_modules.sequences import Sequences
from pipeline.data import music
from pipeline.data.files import read_bytes
from pipeline.data.music import KEYS, LOWEST_NOTE
from pipeline.data.pickles import unpickle
from pipeline.data.prepared import Prepared
from pipeline.data.splits import split_named

MAX_MEGABYTES = 1000


def read_rolls(path: Path, encoding: dict[str, Any]) -> Prepared:
    rolls: dict[str, list[np.ndarray]] = {}
    skipped, dropped, frames = [], 0, 0
    for split, pieces in _splits(path).items():
        rolls[split] = []
        for number, piece in enumerate(pieces, 1):
            try:
                roll, outside = _roll(piece)
            except InputError as error:
                raise InputError(f"has a bad piece: number {number} of {split} {error}") from None
            if len(roll):
                rolls[split].append(roll)
            else:
                skipped.append((f"{split} piece {number}", "has no frames"))
            dropped, frames = dropped + outside, frames + len(roll)
            music.check_total_length(frames)
    if not any(roll.any() for pieces in rolls.values() for roll in pieces):
        raise InputError("has no note from 21 to 108")
    return Prepared(music.music_dataset(rolls, encoding), skipped, music.dropped_notes(dropped))


def rolls_as_json(splits: Mapping[str, Sequences]) -> bytes:
    """Each split as a list of pieces, each a list of frames, each a list of MIDI notes."""

    def pieces(split: Sequences) -> list[list[list[int]]]:
        notes = (np.nonzero(split.targets)[1] + LOWEST_NOTE).tolist()
        ends = np.cumsum(split.targets.sum(axis=1)).tolist()
        frames = [notes[start:end] for start, end in itertools.pairwise([0, *ends])]
        return [frames[start:end] for start, end in itertools.pairwise(split.offsets)]

    document = {name: pieces(split) for name, split in splits.items()}
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def _splits(path: Path) -> dict[str, Any]:
    content = read_bytes(path, MAX_MEGABYTES)
    layout, parse = {".mat": ("a MATLAB file", _matlab), ".json": ("JSON", _json)}.get(
        path.suffix.lower(), ("a pickle", unpickle)
    )
    try:
        document = parse(content)
    except InputError:
        raise
    except Exception as error:  # the three parsers' errors share no base
        raise InputError(f"cannot be read as {layout}: {error}") from None
    splits = {}
    for key, pieces in document.items() if isinstance(document, dict) else ():
        split = split_named(str(key).strip().lower().removesuffix("data"))
        if split in splits:
            raise InputError(f"has two {split} splits")
        if split and not isinstance(pieces, list | tuple):
            raise InputError(f"must have a list of pieces under {key}")
        if split:
            splits[split] = pieces
    if not splits:
        raise InputError("must hold train, valid and test, each a list of pieces")
    return splits


def _matlab(content: bytes) -> dict[str, Any]:
    import scipy.io

    return {
        name: list(value.ravel())
        for name, value in scipy.io.loadmat(io.BytesIO(content)).items()
        if isinstance(value, np.ndarray) and value.dtype == object
    }


def _json(content: bytes) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            raise InputError("has one key twice")
        return mapping

    return json.loads(content, object_pairs_hook=without_repeats)


def _roll(piece: Any) -> tuple[np.ndarray, int]:
    """Reads frames of 88 zeros and ones, or of MIDI notes. Also counts notes off the keyboard."""
    if not isinstance(piece, list | tuple | np.ndarray):
        raise InputError("is not a list of frames")
    music.check_piece_length(len(piece))
    if isinstance(piece, np.ndarray) and piece.ndim == 2 and piece.dtype.kind in "biuf":
        sizes, values = np.full(len(piece), piece.shape[1]), piece.ravel()
    else:
        sizes, values = _flattened(piece)
    if values.size and ((values == 0) | (values == 1)).all() and sizes.min() == sizes.max() > 4:
        if sizes[0] != KEYS:
            raise InputError(f"has frames of {sizes[0]} zeros and ones, not {KEYS}")
        return values.reshape(-1, KEYS).astype(np.uint8), 0
    if (sizes >= KEYS).all() and (values == 0).any():
        raise InputError("has a value for every key, but not only zeros and ones")

    frames = np.repeat(np.arange(len(sizes)), sizes)
    sounding = values >= 0  # a voice that rests is written as -1, NaN or null
    frames, notes = frames[sounding], values[sounding]
    if len(odd := notes[(notes != notes.round()) | (notes > 127)]):
        raise InputError(f"has {odd[0]:g}, which is not a MIDI note")
    keys = notes.astype(np.int64) - LOWEST_NOTE
    kept = (keys >= 0) & (keys < KEYS)
    roll = np.zeros((len(sizes), KEYS), np.uint8)
    roll[frames[kept], keys[kept]] = 1
    return roll, int((~kept).sum())


def _flattened(piece: Any) -> tuple[np.ndarray, np.ndarray]:
    """The count of values in each frame, and all the values."""
    if not all(isinstance(frame, list | tuple | set) and len(frame) <= 256 for frame in piece):
        raise InputError("has a frame that is not a list of notes")
    try:
        values = np.fromiter(itertools.chain.from_iterable(piece), np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError("has a note that is not a number") from None
    return np.array([len(frame) for frame in piece], np.int64), values
