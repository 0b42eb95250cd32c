"""What folders of MIDI and of audio share: which files count, and which split each goes to."""

from collections.abc import Collection, Mapping
from pathlib import Path

from lightning_modules.errors import InputError
from pipeline.data.files import SUFFIXES, find_files
from pipeline.data.splits import SPLITS, split_by_content, split_named

Skipped = list[tuple[str, str]]  # (file, reason)


def list_pieces(path: Path, form: str) -> tuple[dict[str, Path], Skipped]:
    """The files to read, by their names within `path`, and those that belong to no split."""
    files = dict(find_files(path, SUFFIXES[form]))
    if not files:
        raise InputError(f"holds no {', '.join(SUFFIXES[form])} files")
    stated = _stated_splits(files)
    placed = {name: file for name, file in files.items() if name in stated}
    reason = "is outside the train, valid and test folders"
    return placed or files, [(name, reason) for name in files if placed and name not in placed]


def assign_splits(
    digests: Mapping[str, bytes], skipped: Skipped, split_by: str
) -> tuple[list[str], list[str]]:
    """The split of each usable file, from its name and its content's digest; and notes.

    A file whose copy is held out in a later split would leak it. It gets "", and joins `skipped`.
    """
    if not digests:
        name, reason = skipped[-1]
        others = f" (and {len(skipped) - 1:,} more were skipped)" if len(skipped) > 1 else ""
        raise InputError(f"has nothing usable: {name} {reason}{others}")
    stated = _stated_splits(digests)
    if not stated:
        folders = [name.partition("/")[0] for name in digests] if split_by == "folder" else None
        return split_by_content(list(digests.values()), folders), []
    notes = []
    held_out: dict[bytes, str] = {}
    for split in reversed(SPLITS):
        own = [name for name in digests if stated[name] == split]
        copies = [name for name in own if digests[name] in held_out]
        if own and copies == own:
            notes.append(f"Every {split} file is a copy of a held-out one, so scores flatter.")
        else:
            skipped += [(name, f"is a copy of {held_out[digests[name]]}") for name in copies]
            stated |= dict.fromkeys(copies, "")
        held_out = {digests[name]: name for name in own} | held_out
    return list(stated.values()), notes


def _stated_splits(names: Collection[str]) -> dict[str, str]:
    """Splits are top-level folders, or deeper ones if every file is in one (`unzipped/train`)."""
    folders = {name: [split_named(part) for part in name.split("/")[:-1]] for name in names}
    if all(any(splits) for splits in folders.values()):
        return {name: next(filter(None, splits)) for name, splits in folders.items()}
    return {name: splits[0] for name, splits in folders.items() if splits and splits[0]}
