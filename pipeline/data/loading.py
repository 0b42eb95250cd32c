"""From a source to prepared data. Each reader is imported only when its data is asked for."""

from collections.abc import Mapping
from typing import Any

from lightning_modules.errors import InputError
from pipeline.data.files import naming
from pipeline.data.prepared import Prepared, Progress
from pipeline.data.published import fetch
from pipeline.data.sources import Source
from pipeline.data.splits import SPLITS

_HOW_TO_FILL = {
    "midi": "A folder needs train, valid and test subfolders, or three distinct pieces or more",
    "audio": "A folder needs train, valid and test subfolders, or three distinct sounds or more",
    "rolls": "It needs pieces under each of train, valid and test",
    "text": "It needs 20 characters or more",
    "arrays": "It needs arrays named train, valid and test, or three distinct pieces or more",
}


def load(source: Source, progress: Progress | None = None) -> Prepared:
    """Prepares a source for training."""
    prepared = read(source, progress)
    empty = [name for name in SPLITS if name not in prepared.splits]
    if empty and source.user_data:
        advice = _HOW_TO_FILL[source.reader]
        if getattr(source.options, "split_by", None) == "folder":
            advice = "With split_by: folder it needs three subfolders or more that share no piece"
        skipped = ""
        if prepared.skipped:
            name, reason = prepared.skipped[0]
            skipped = f"\nSkipped: {len(prepared.skipped):,}, such as {name}, which {reason}."
        raise InputError(f"{source.path} leaves {' and '.join(empty)} empty. {advice}.{skipped}")
    return prepared


def read(
    source: Source, progress: Progress | None = None, like: Mapping[str, Any] | None = None
) -> Prepared:
    """As `load`, but splits may be empty. `like` replaces the encoding fitted to the data."""
    progress = progress or (lambda what, done, total: None)
    name, options = source.reader, source.options
    if source.domain == "task":
        from pipeline.data.tasks import generate

        return Prepared(generate(name, options))
    if name == "bach_chorales":
        from pipeline.data.chorales import read_chorales

        return read_chorales(progress)
    if name == "spoken_digits":
        from pipeline.data.speech import read_spoken_digits

        return read_spoken_digits(options, progress, like)

    path = source.path or fetch(name, progress)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with naming(path):
        if name == "midi":
            from pipeline.data.midi_folder import read_midi_folder

            return read_midi_folder(path, options, progress)
        if name == "audio":
            from pipeline.data.speech import read_audio_folder

            return read_audio_folder(path, options, progress, like)
        progress(f"Reading {source.label}", 0, 1)
        if name == "arrays":
            from pipeline.data.arrays import read_arrays

            return read_arrays(path, options, like)
        if source.domain == "text":
            from pipeline.data.text import read_text

            return read_text(path, options, like)

        from pipeline.data.rolls import read_rolls

        if name == "rolls":
            return read_rolls(path, {"steps_per_quarter": options.steps_per_quarter})
        return read_rolls(
            path, {"steps_per_quarter": 1 if name == "jsb_chorales" else 2, "key": "c"}
        )
