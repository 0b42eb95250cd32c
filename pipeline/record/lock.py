"""The lock that a driver holds on a study's folder. The system frees it when the driver dies."""

import fcntl
import time
from pathlib import Path
from typing import IO

from lightning_modules.errors import InputError


def take_lock(folder: Path) -> IO[bytes]:
    """The lock is held until the returned file is closed."""
    file = (folder / "lock").open("ab")
    for _ in range(25):  # a reader that asks `is_locked` holds it for an instant
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.02)
        else:
            return file
    file.close()
    raise InputError(
        f"{folder} is already running in another process. Follow it with `rnnstudy status`, "
        "or start a separate study with --name NEW."
    )


def is_locked(folder: Path) -> bool:
    try:
        with (folder / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
