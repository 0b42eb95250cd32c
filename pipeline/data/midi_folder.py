"""A folder of MIDI files, read in parallel and cached by content."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_modules.errors import InputError
from pipeline.data import midi, music
from pipeline.data.files import read_bytes
from pipeline.data.folders import Skipped, assign_splits, list_pieces
from pipeline.data.options import MidiOptions
from pipeline.data.prepared import Prepared, Progress, cached
from pipeline.data.splits import content_digest, deal

_BYTES_PER_WORKER = 400_000  # parsing this much repays starting a process


def read_midi_folder(path: Path, options: MidiOptions, progress: Progress) -> Prepared:
    files, skipped = list_pieces(path, "midi")
    contents = {}
    for name, file in files.items():
        try:
            contents[name] = read_bytes(file, midi.MAX_MEGABYTES)
        except InputError as error:
            skipped.append((name, str(error)))
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    key = ["midi", dataclasses.asdict(options), digests, skipped]
    return cached(key, lambda: _prepare(contents, skipped, options, progress))


def _prepare(
    contents: dict[str, bytes], skipped: Skipped, options: MidiOptions, progress: Progress
) -> Prepared:
    rolls, dropped, frames = {}, 0, 0
    outcomes = _read_all(list(contents.values()), options)
    for done, (name, outcome) in enumerate(zip(contents, outcomes, strict=True), 1):
        if isinstance(outcome, str):
            skipped.append((name, outcome))
        else:
            rolls[name], outside = outcome
            dropped, frames = dropped + outside, frames + len(rolls[name])
            music.check_total_length(frames)
        progress("Reading MIDI files", done, len(contents))

    digests = {name: content_digest(bits) for name, bits in rolls.items()}
    splits, notes = assign_splits(digests, skipped, options.split_by)
    # In order of content, so that renaming a file changes no result.
    ranked = sorted(zip(digests.values(), splits, rolls, strict=True))
    pieces = [np.unpackbits(rolls[name], axis=1) for _, _, name in ranked]
    dataset = music.music_dataset(
        deal(pieces, [split for _, split, _ in ranked]), dataclasses.asdict(options)
    )
    return Prepared(dataset, sorted(skipped), notes + music.dropped_notes(dropped))


def _read_all(contents: Sequence[bytes], options: MidiOptions) -> Iterator[Any]:
    import joblib

    shares = sum(map(len, contents)) // _BYTES_PER_WORKER
    workers = max(1, min(joblib.cpu_count(), len(contents), shares))
    # joblib's own choice of batch leaves workers waiting between files of a few milliseconds.
    batch = max(1, min(64, len(contents) // (8 * workers)))
    parallel = joblib.Parallel(
        workers, return_as="generator", batch_size=batch, idle_worker_timeout=1
    )
    return parallel(joblib.delayed(_read)(content, options) for content in contents)


def _read(content: bytes, options: MidiOptions) -> tuple[np.ndarray, int] | str:
    """The roll as packed bits and the count of dropped notes, or why the file cannot be used."""
    try:
        roll, outside = midi.read_midi(content, options)
    except InputError as error:
        return str(error)
    return np.packbits(roll, axis=1), outside
