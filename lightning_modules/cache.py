"""Where derived files are kept, and how any file is written so that no reader sees half of it."""

import os
import uuid
from pathlib import Path


def cache_folder(name: str) -> Path:
    """The folder for one kind of derived file. Deleting it costs only time."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rnnstudy"
    folder = Path(os.environ.get("RNNSTUDY_CACHE") or base).expanduser().absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, content: bytes) -> None:
    """After a kill or a power cut, `path` holds its old content or its new one, whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
