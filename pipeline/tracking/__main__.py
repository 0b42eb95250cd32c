"""The process that follows a record. `process.py` starts it and reads its lines of JSON."""

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path

from pipeline.record.lock import is_locked
from pipeline.workspace import MANIFEST

ORPHAN_SECONDS = 5  # to close the open runs in, when the driver has been killed


def _tell(**message: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(message).encode() + b"\n")


def _watch(folder: Path, ending: threading.Event) -> None:
    """The driver ends this process by a line on its input, or by dying."""
    asked = os.read(sys.stdin.fileno(), 1)
    if not (folder / MANIFEST).exists():
        os._exit(0)
    ending.set()
    if asked:
        os.read(sys.stdin.fileno(), 1)
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


def _follow(folder: Path) -> None:
    ending = threading.Event()
    threading.Thread(target=_watch, args=(folder, ending), daemon=True).start()
    from pipeline.tracking.mirror import Mirror  # slow, and so done while the driver starts

    while not (folder / MANIFEST).exists():
        time.sleep(0.1)
    mirror = Mirror(folder, lambda left: _tell(left=left) if ending.is_set() else None)
    while not mirror.is_the_writer():
        if ending.is_set() and is_locked(folder):  # the study is another driver's
            return
        time.sleep(0.1)
    while not ending.is_set():
        started = time.monotonic()
        problem = mirror.catch_up(final=False)
        _tell(problem=problem)
        # Under load, longer pauses make larger and cheaper batches.
        ending.wait(min(10, max(3 if problem else 1, time.monotonic() - started)))
    problem = mirror.catch_up(final=True)
    if problem and "no answer" not in problem:  # such as a database that was busy
        problem = mirror.catch_up(final=True)
    _tell(problem=problem)


if __name__ == "__main__":
    os.nice(5)  # trials come first
    _follow(Path(sys.argv[1]))
    os._exit(0)  # unloading MLflow would keep the user waiting
