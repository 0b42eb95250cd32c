"""Prepares other data the way a model's own data was prepared."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lightning_modules.errors import InputError
from pipeline.data.loading import read
from pipeline.data.music import grid_of, regrid
from pipeline.data.prepared import Prepared, Progress
from pipeline.data.sources import Source
from pipeline.data.splits import SPLITS

# Options that a source takes over from the model's data. The first must agree with it.
_BINDING = ("sample_rate", "kind", "bits")
_DEFAULTS = ("length", "pedal", "key", "split_by")
_NOUNS = {"task": "a generated task", "arrays": "array data"}


def read_alike(
    source: Source, domain: str, encoding: Mapping[str, Any], progress: Progress | None = None
) -> Prepared:
    """Reads `source` for a model of this domain and encoding. Splits may be empty."""
    if source.domain != domain:
        ours, theirs = (_NOUNS.get(word, word) for word in (domain, source.domain))
        raise InputError(f"The model was trained on {ours}, and {source.label} is {theirs}.")
    if domain == "task" and source.reader != encoding["task"]:
        raise InputError(f"The model was trained on {encoding['task']}, not {source.reader}.")

    shared = {key: encoding[key] for key in source.options.names() if key in encoding}
    binding = {key: shared[key] for key in _BINDING if key in shared}
    written = {key: getattr(source.options, key) for key in source.written}
    clashes = [key for key in binding if written.get(key) not in (None, binding[key])]
    grid = grid_of(encoding)
    if source.reader == "midi":
        binding |= grid
        clashes += list(grid) if grid_of(written) not in ({}, grid) else []
    if clashes:
        key = clashes[0]
        raise InputError(f"The model needs {key}: {binding[key]}, which the source's options undo.")
    defaults = {key: shared[key] for key in _DEFAULTS if key in shared and key not in written}
    prepared = read(source.at(defaults | binding), progress, encoding)
    return _on_grid(prepared, grid) if domain == "music" else prepared


def _on_grid(prepared: Prepared, grid: Mapping[str, Any]) -> Prepared:
    own = grid_of(prepared.dataset.encoding)
    if own == grid:
        return prepared
    if not own or not grid:
        ((key, value),) = (own or grid).items()
        whose = "the model's rolls" if own else "these rolls"
        doubt = f"The NLL holds only if {whose} have {key}: {value} too, which they do not say."
        return Prepared(prepared.dataset, prepared.skipped, [*prepared.notes, doubt])
    if "steps_per_quarter" not in grid:
        raise InputError("The model's frames are in seconds, and these rolls' are in quarters.")
    steps = own["steps_per_quarter"], grid["steps_per_quarter"]
    splits: dict[str, Any] = {n: regrid(getattr(prepared.dataset, n), *steps) for n in SPLITS}
    note = "The rolls were resampled to the model's steps_per_quarter, from {} to {}.".format(
        *steps
    )
    dataset = dataclasses.replace(prepared.dataset, **splits)
    return Prepared(dataset, prepared.skipped, [*prepared.notes, note])
