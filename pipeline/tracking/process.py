"""The driver's side of copying: it starts a process, and at the end waits for it."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lightning_modules.errors import InputError
from pipeline.tracking.environment import child_environment, server_address
from pipeline.workspace import last_change

SERVER_SECONDS = 30  # after training, the most that a slow server may hold the command up
INTERRUPTED_SECONDS = 10


@dataclass
class Copy:
    catching_up: bool = False  # set it when there is no other work: then no server is too slow
    left: int = 0  # trials that MLflow is behind on
    problem: str | None = None


@contextlib.contextmanager
def copying(
    folder: Path,
    on_note: Callable[[str], None],
    on_activity: Callable[[str], None] = lambda text: None,
) -> Iterator[Copy]:
    """Copies the record in `folder`, which need not exist yet, for as long as the block runs."""
    process = subprocess.Popen(
        [sys.executable, "-m", __package__, str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        env=child_environment(),
        process_group=0,  # so that it outlives a Ctrl-C, and closes the open runs
    )
    copy, ending = Copy(), threading.Event()
    listener = threading.Thread(target=_listen, args=(process, copy, ending, on_note), daemon=True)
    listener.start()
    limit: float | None = INTERRUPTED_SECONDS
    before, refused = last_change(folder), False
    try:
        yield copy
        limit = SERVER_SECONDS if server_address() and not copy.catching_up else None
    except InputError:
        refused = last_change(folder) == before  # then there is nothing new to wait for
        raise
    finally:
        with process:
            ending.set()
            try:
                in_time = refused or _finish(process, copy, limit, on_activity)
            finally:
                process.kill()
                listener.join()
        if problem := copy.problem or (None if in_time else "it is slow"):
            on_note(
                f"MLflow is behind ({problem}). Nothing is lost: it catches up on the next run."
            )


def _finish(
    process: subprocess.Popen, copy: Copy, limit: float | None, on_activity: Callable[[str], None]
) -> bool:
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(b"\n")
    started = time.monotonic()
    while limit is None or time.monotonic() - started < limit:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
            return True
        on_activity("Copying to MLflow" + (f": {copy.left:,} trials left" if copy.left else ""))
    return False


def _listen(
    process: subprocess.Popen, copy: Copy, ending: threading.Event, on_note: Callable[[str], None]
) -> None:
    assert process.stdout
    failures, stray = 0, b""
    for line in process.stdout:
        if not line.startswith((b'{"left"', b'{"problem"')):
            stray = line.strip() or stray
            continue
        vars(copy).update(json.loads(line))
        failures += bool(copy.problem)
        if copy.problem and failures == 2 and not ending.is_set():
            on_note(f"MLflow is failing ({copy.problem}). Training goes on, and it will catch up.")
    if process.wait() > 0 or (process.returncode and not ending.is_set()):
        copy.problem = stray.decode(errors="replace") or "the process that copies to it was ended"
