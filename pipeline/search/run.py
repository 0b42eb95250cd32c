"""The driver: brings a record up to its study file, and trains whatever it lacks."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_modules.errors import InputError
from pipeline.search.events import Listener, Progress, StudyFailed
from pipeline.search.forkserver import fork_server
from pipeline.search.signals import interruptible
from pipeline.workspace import PathLike

if TYPE_CHECKING:
    from pipeline.study import Study


def run_study(
    study: "Study",
    folder: PathLike,
    *,
    address: str | None = None,
    redo: Iterable[str] = (),
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
    on_loading: Callable[[str, int, int], None] | None = None,
) -> bool:
    """Runs `study` in `folder`, or continues it there. Returns whether anything was left to train.

    With neither `address` nor RAY_ADDRESS, trials run on a private Ray that ends with the call.
    `redo` names arms to set aside and start again. SIGTERM, like Ctrl-C, raises KeyboardInterrupt.
    `on_loading` hears (what, done, total) while data is read.
    """
    folder = Path(folder).expanduser().absolute()
    check_workspace(folder)
    address = address or os.environ.get("RAY_ADDRESS")
    listener = Listener(on_progress, on_note, on_loading)
    try:
        with interruptible():
            return _run(study, folder, None if address == "local" else address, redo, listener)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES):
            raise
        raise StudyFailed(
            f"Cannot write {error.filename or folder}: {error.strerror}. Finished trials are safe. "
            "Once that is put right, the same command continues the study."
        ) from error


def check_workspace(folder: Path) -> None:
    """Refuses a folder in the copy of a job's working directory, which Ray deletes."""
    parts = folder.resolve().parts
    if "runtime_resources" in parts and any(part.startswith("_ray_pkg_") for part in parts):
        raise InputError(
            f"{folder} is in Ray's temporary copy of the job's working directory, where results "
            "would be lost. Give --workspace an absolute path on the head node."
        )


def _run(
    study: "Study", folder: Path, address: str | None, redo: Iterable[str], listener: Listener
) -> bool:
    with contextlib.ExitStack() as stack:
        # Ray's sockets lie some 70 characters below this folder, and a socket's path may have 103.
        parent = tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) < 16 else "/tmp"
        temporary = tempfile.TemporaryDirectory(
            prefix="rnn-", dir=parent, ignore_cleanup_errors=True
        )
        scratch = Path(stack.enter_context(temporary))
        # The workers' imports are the longest part of the start, so all else runs beside them.
        forks = None if address else stack.enter_context(fork_server(scratch))

        from pipeline.record.writer import Writer
        from pipeline.search import continuing
        from pipeline.search.agenda import Agenda

        record = stack.enter_context(Writer(folder, study.name))
        plans, datasets = continuing.adopt(record, study, set(redo), listener)
        agenda = Agenda(record, plans, study.search.max_minutes)
        if not agenda.waiting("search") + agenda.waiting("confirm"):
            return False
        continuing.note_run(record, study)
        listener.progress(agenda.progress(running=0, slots=0))

        from pipeline.search.cluster import connect

        cluster = stack.enter_context(connect(address, scratch, forks))

        from pipeline.search.stages import train

        train(agenda, study, datasets, cluster, listener)
    return True
