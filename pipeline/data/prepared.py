"""Data that is ready to train on, and the file in which the cache and the record keep it."""

import dataclasses
import functools
import hashlib
import io
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lightning_modules.cache import cache_folder, write_atomically
from lightning_modules.errors import InputError
from lightning_modules.sequences import Dataset, FreshSequences, Layout, Sequences
from pipeline.data.baselines import score_baselines
from pipeline.data.splits import SPLITS
from pipeline.data.tasks import Task

FORMAT_VERSION = 1
# Raise this when a reader's output changes, so that cached results are read afresh.
READER_VERSION = 2

Progress = Callable[[str, int, int], None]  # (what is being done, how many are done, of how many)


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    skipped: list[tuple[str, str]] = field(default_factory=list)  # (file, reason)
    notes: list[str] = field(default_factory=list)  # to show the user once

    @property
    def splits(self) -> dict[str, Sequences]:
        """The splits that have pieces. A generated task has no fixed training split."""
        splits = {name: getattr(self.dataset, name) for name in SPLITS}
        return {name: s for name, s in splits.items() if isinstance(s, Sequences) and len(s)}

    @functools.cached_property
    def digest(self) -> str:
        """Equal for equal content and options, whatever the files are called."""
        header, arrays = _flatten(self)
        del header["version"], header["skipped"], header["notes"]
        digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
        if self.dataset.domain != "task":  # a task's content follows from its header
            for array in arrays.values():
                digest.update(array.data)
        return digest.hexdigest()

    @functools.cached_property
    def baselines(self) -> dict[str, float]:
        """Test NLL of trivial models that are fitted on the training split, simplest first."""
        return score_baselines(self.dataset)


def save_prepared(prepared: Prepared, path: Path) -> None:
    header, arrays = _flatten(prepared)
    file = io.BytesIO()
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(file, allow_pickle=False, header=text, **arrays)
    write_atomically(Path(path), file.getvalue())


def load_prepared(path: Path) -> Prepared:
    try:
        with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as stored:
            header = json.loads(stored["header"].tobytes())
            if header["version"] <= FORMAT_VERSION:
                return _rebuild(header, stored)
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as prepared data: {error}") from None
    raise InputError(f"{path} was written by a later release of rnnstudy. Upgrade to open it.")


def cached(key: Any, prepare: Callable[[], Prepared]) -> Prepared:
    """What `prepare` gave last time for this key, which is made of plain values."""
    name = hashlib.sha256(json.dumps([READER_VERSION, key]).encode()).hexdigest()
    path = cache_folder("prepared") / f"{name}.npz"
    try:
        return load_prepared(path)
    except InputError:  # absent or damaged
        prepared = prepare()
    save_prepared(prepared, path)
    return prepared


def _flatten(prepared: Prepared) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    dataset = prepared.dataset
    header: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "domain": dataset.domain,
        "layout": dataclasses.asdict(dataset.layout),
        "encoding": dataset.encoding,
        "skipped": prepared.skipped,
        "notes": prepared.notes,
    }
    arrays = {}
    for name in SPLITS:
        split = getattr(dataset, name)
        if isinstance(split, FreshSequences):
            header[name] = {"updates_per_epoch": split.updates_per_epoch}
            continue
        header[name] = {"scored": split.scored}
        for part in ("offsets", "targets", "inputs"):
            if (array := getattr(split, part)) is not None:
                bits = array.dtype == np.uint8
                arrays[f"{name}_{part}"] = np.packbits(array, axis=1) if bits else array
    return header, arrays


def _rebuild(header: dict[str, Any], stored: Any) -> Prepared:
    layout = Layout(**header["layout"])

    def array(name: str, width: int) -> Any:
        value = stored.get(name)
        bits = value is not None and value.dtype == np.uint8
        return np.unpackbits(value, axis=1, count=width) if bits else value

    def split(name: str) -> Any:
        if "updates_per_epoch" in header[name]:
            return FreshSequences(draw=Task(**header["encoding"]).draw, **header[name])
        return Sequences(
            offsets=stored[f"{name}_offsets"],
            targets=array(f"{name}_targets", layout.outputs),
            inputs=array(f"{name}_inputs", layout.inputs),
            **header[name],
        )

    splits = {name: split(name) for name in SPLITS}
    dataset = Dataset(domain=header["domain"], layout=layout, encoding=header["encoding"], **splits)
    return Prepared(dataset, [(file, why) for file, why in header["skipped"]], header["notes"])
