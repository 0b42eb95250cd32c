"""Recordings as Chung et al. (2014) model them: read 20 samples, predict the next 10."""

import hashlib
import itertools
import statistics
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_modules.errors import InputError
from lightning_modules.sequences import Dataset, Layout, Sequences
from pipeline.data import audio
from pipeline.data.files import read_bytes
from pipeline.data.folders import assign_splits, list_pieces
from pipeline.data.options import AudioOptions, SpeechOptions
from pipeline.data.prepared import Prepared, Progress
from pipeline.data.published import fetch
from pipeline.data.splits import SPLITS, cut, deal

READ, PREDICT = 20, 10
# The floor is 40 dB under the training split's level. It bounds what silence can be worth.
LAYOUT = Layout(kind="real", inputs=READ, outputs=PREDICT, components=20, min_scale=0.01)

Take = tuple[str, np.ndarray]  # (speaker, samples)
Encoding = Mapping[str, Any]


def read_audio_folder(
    path: Path, options: AudioOptions, progress: Progress, like: Encoding | None
) -> Prepared:
    files, skipped = list_pieces(path, "audio")
    recordings = {}
    total = 0
    for done, (name, file) in enumerate(files.items(), 1):
        try:
            recordings[name] = audio.read_audio(read_bytes(file, audio.MAX_MEGABYTES))
            total += len(recordings[name].samples)
        except InputError as error:
            skipped.append((name, str(error)))
        _check_total(total)
        progress("Reading recordings", done, len(files))

    digests = {name: recording.digest for name, recording in recordings.items()}
    splits, notes = assign_splits(digests, skipped, options.split_by)
    rates = [recording.rate for recording in recordings.values()]
    rate = like["sample_rate"] if like else options.sample_rate or min(statistics.multimode(rates))
    _check_total(sum(len(each.samples) * rate // each.rate for each in recordings.values()))
    if resampled := len(rates) - rates.count(rate):
        notes.append(f"Recordings resampled to {rate:,} Hz: {resampled:,}.")
    # A subfolder stands for a speaker. Within it the order is by content, not by name.
    order = sorted(
        (name.rpartition("/")[0], digests[name], name, split)
        for name, split in zip(recordings, splits, strict=True)
    )
    takes = [(folder, recordings[name].at_rate(rate)) for folder, _, name, _ in order]
    dealt = deal(takes, [split for *_, split in order])
    return Prepared(_dataset(dealt, rate, options.length, like), sorted(skipped), notes)


def read_spoken_digits(
    options: SpeechOptions, progress: Progress, like: Encoding | None
) -> Prepared:
    """Takes 0 to 4 are the set's own test split. Takes 5 to 9 validate."""
    contents: dict[str, bytes] = {}

    def digest(path: Path) -> str:
        contents.clear()
        contents.update(_archived_recordings(path))
        return digest_of_recordings(contents)

    fetch("spoken_digits", progress, digest)
    named = []
    for name, content in contents.items():
        digit, speaker, take = Path(name).stem.split("_")
        named.append((speaker, int(take), digit, audio.read_audio(content)))
        progress("Reading recordings", len(named), len(contents))
    named.sort(key=lambda entry: entry[:3])
    rate = like["sample_rate"] if like else named[0][3].rate
    takes = [(speaker, recording.at_rate(rate)) for speaker, _, _, recording in named]
    splits = ["test" if take < 5 else "valid" if take < 10 else "train" for _, take, _, _ in named]
    return Prepared(_dataset(deal(takes, splits), rate, options.length, like))


def _archived_recordings(path: Path) -> dict[str, bytes]:
    """Empty if the archive is damaged."""
    recordings = {}
    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                name = Path(member.name)
                wanted = name.match("recordings/[0-9]*.wav") and member.isfile()
                if wanted and (file := archive.extractfile(member)):
                    recordings[name.name] = file.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return {}
    return recordings


def digest_of_recordings(contents: Mapping[str, bytes]) -> str:
    lines = (f"{hashlib.sha256(contents[name]).hexdigest()}  {name}\n" for name in sorted(contents))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _check_total(samples: int) -> None:
    if samples > audio.MAX_SAMPLES:
        raise InputError(f"holds more than the limit of {audio.MAX_SAMPLES:,} samples")


def _dataset(
    takes: Mapping[str, Sequence[Take]], rate: int, length: int, like: Encoding | None
) -> Dataset:
    if like:
        mean, deviation = like["mean"], like["deviation"]
    else:
        # An empty split is refused later.
        fitted = takes["train"] or takes["test"] or takes["valid"]
        count = sum(len(samples) for _, samples in fitted)
        mean = sum(samples.sum(dtype=np.float64) for _, samples in fitted) / count
        squares = sum(np.square(samples - mean).sum() for _, samples in fitted)
        # Rounded to float32, so that the order of summing does not reach the digest.
        mean, deviation = float(np.float32(mean)), float(np.float32(np.sqrt(squares / count)))
        if deviation == 0 and takes["train"]:
            raise InputError("has only silence in its training split")
        deviation = deviation or 1.0
    splits = {name: _frames(list(_pieces(takes[name], length)), mean, deviation) for name in SPLITS}
    encoding = {"sample_rate": rate, "mean": mean, "deviation": deviation, "length": length}
    return Dataset(domain="speech", layout=LAYOUT, encoding=encoding, **splits)


def _pieces(takes: Sequence[Take], length: int) -> Iterator[np.ndarray]:
    """Cuts each take to `length`. A speaker's takes that are shorter than that are joined first."""
    for _, group in itertools.groupby(takes, key=lambda take: take[0]):
        recordings = [samples for _, samples in group]
        short = [samples for samples in recordings if len(samples) < length]
        whole = [samples for samples in recordings if len(samples) >= length]
        for samples in whole + ([np.concatenate(short)] if short else []):
            yield from (piece for piece in cut(samples, length) if len(piece) >= READ + PREDICT)


def _frames(pieces: Sequence[np.ndarray], mean: float, deviation: float) -> Sequences:
    """The first 20 samples of a piece are only read."""
    blocks = np.array([len(piece) // PREDICT for piece in pieces], np.int64)
    context = READ // PREDICT
    whole = [piece[: count * PREDICT] for piece, count in zip(pieces, blocks, strict=True)]
    rows = np.concatenate([np.zeros(0, np.float32), *whole]).reshape(-1, PREDICT)
    rows -= mean
    rows /= deviation
    offsets = np.concatenate([[0], np.cumsum(blocks - context)], dtype=np.int64)
    piece_of_frame = np.repeat(np.arange(len(pieces)), blocks - context)
    predicted = np.arange(offsets[-1]) + context * (piece_of_frame + 1)
    inputs = rows[predicted[:, None] - np.arange(context, 0, -1)].reshape(-1, READ)
    return Sequences(offsets=offsets, targets=rows[predicted], inputs=inputs)
