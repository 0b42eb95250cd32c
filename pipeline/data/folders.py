"""What folders of MIDI and of audio share: which files count, and which split each goes to."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from lightning_modules.errors import InputError
from pipeline.data.files import SUFFIXES, find_files
from pipeline.data.splits import split_by_content, split_named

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
    digests: Mapping[str, bytes], skipped: Sequence[tuple[str, str]], split_by: str
) -> tuple[list[str], list[str]]:
    """The split of each usable file, from its name and its content's digest; and notes."""
    if not digests:
        name, reason = skipped[-1]
        others = f" (and {len(skipped) - 1:,} more were skipped)" if len(skipped) > 1 else ""
        raise InputError(f"has nothing usable: {name} {reason}{others}")
    stated = list(_stated_splits(digests).values())
    if not stated:
        folders = [name.partition("/")[0] for name in digests] if split_by == "folder" else None
        return split_by_content(list(digests.values()), folders), []
    first: dict[bytes, tuple[str, str]] = {}
    copies = []
    for (name, digest), split in zip(digests.items(), stated, strict=True):
        other, other_split = first.setdefault(digest, (name, split))
        if other_split != split:
            copies.append(f"{name} equals {other}")
    note = f"Files with a copy in another split, which flatters the scores: {len(copies):,}"
    return stated, [f"{note} ({copies[0]})."] if copies else []


def _stated_splits(names: Collection[str]) -> dict[str, str]:
    """Splits are top-level folders, or deeper ones if every file is in one (`unzipped/train`)."""
    folders = {name: [split_named(part) for part in name.split("/")[:-1]] for name in names}
    if all(any(splits) for splits in folders.values()):
        return {name: next(filter(None, splits)) for name, splits in folders.items()}
    return {name: splits[0] for name, splits in folders.items() if splits and splits[0]}
