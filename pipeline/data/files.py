"""Finds, reads and writes a user's files. Errors leave the name to `naming`: "is empty"."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from lightning_modules.cache import write_atomically
from lightning_modules.errors import InputError

SUFFIXES = {
    "midi": (".mid", ".midi", ".kar"),
    "audio": (".wav", ".flac"),
    "rolls": (".mat", ".json", ".pickle", ".pkl"),
    "text": (".txt",),
    "arrays": (".npz",),
}
MAX_FILES = 1_000_000


def find_files(path: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    """Yields the visible files under `path`, each after its name relative to `path`."""
    if path.is_file():
        yield path.name, path
    visited, count = set(), 0
    for parent, folders, files in os.walk(path, followlinks=True, onerror=_refuse):
        here = Path(parent)
        if (real := here.resolve()) in visited:  # a link back to a folder that was read
            folders.clear()
            continue
        visited.add(real)
        count += len(files) + 1
        if count > MAX_FILES:
            raise InputError(f"holds more than the limit of {MAX_FILES:,} files")
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in here.relative_to(path).parts)
        for name in sorted(files):
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield prefix + name, here / name


def _refuse(error: OSError) -> None:
    if not isinstance(error, NotADirectoryError):
        raise InputError(f"cannot be listed: {error.filename}: {error.strerror}")


def read_bytes(path: Path, megabytes: int) -> bytes:
    try:
        if not path.is_file():
            raise InputError("is not a file")
        if path.stat().st_size > megabytes * 1_000_000:
            raise InputError(f"is larger than the limit of {megabytes:,} MB")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if not content:
        raise InputError("is empty")
    return content


def check_output(path: Path, suffixes: tuple[str, ...], inputs: Iterable[Path | None]) -> None:
    """Refuses, before any work is done, a file that cannot or must not be written."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"must end in {' or '.join(suffixes)}")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError("is being read, and would be overwritten")


def write_bytes(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}") from None


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Readers say what is wrong ("is empty"). This puts the file's name before it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} {error}.") from None
