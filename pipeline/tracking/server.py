"""MLflow's web interface for a workspace, on loopback."""

import contextlib
import http.client
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lightning_modules.errors import InputError
from pipeline.terminal import Display, display, note
from pipeline.tracking.environment import (
    child_environment,
    server_address,
    tracking_uri,
    without_passwords,
)
from pipeline.tracking.ledger import Ledger, record_folders
from pipeline.tracking.view import link
from pipeline.workspace import (
    DATABASE,
    DEFAULT_WORKSPACE,
    LOCAL_TRIALS,
    PathLike,
    absolute,
)

HOST = "127.0.0.1"
USUAL_PORT = 5000
_START_SECONDS = 120


@dataclass
class UI:
    """A running interface. `stop` it, or use it in a `with` block."""

    address: str
    links: dict[str, str]  # study -> its table of runs; the latest study first
    process: subprocess.Popen | None  # None when the server is the user's own

    @property
    def url(self) -> str:
        return next(iter(self.links.values()), self.address)

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


def ui(
    workspace: PathLike = DEFAULT_WORKSPACE, *, port: int | None = None, quiet: bool = False
) -> UI:
    """Brings MLflow up to date with the workspace, and starts its web interface."""
    with display(quiet) as out:
        out.show("Starting MLflow")
        return _start(absolute(workspace), port, out)


def _start(workspace: Path, port: int | None, out: Display) -> UI:
    if not (workspace / DATABASE).exists() and not record_folders(workspace):
        hint = (
            f" Did you mean {workspace.parent}?" if (workspace.parent / DATABASE).exists() else ""
        )
        raise InputError(f"{workspace} has no studies. Name a workspace with --workspace.{hint}")
    if address := server_address():
        address = without_passwords(address)
        return UI(address, _catch_up(workspace, address, out), None)

    port = _free_port(port)
    from pipeline.tracking.store import artifact_root, open_store, store_uri

    if not tracking_uri():
        open_store(workspace)
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store_uri(workspace),  # not an argument, which others can read
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a dozen processes that nothing here uses
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    options = "--timeout-graceful-shutdown 2"
    if sys.platform == "linux":
        options += " --http pipeline.tracking.owner:OwnerOnly"
    command += ["--workers", "1", "--uvicorn-opts", options]
    if root := artifact_root(workspace):
        command += ["--no-serve-artifacts", "--default-artifact-root", root]
    with tempfile.TemporaryFile() as log, contextlib.ExitStack() as on_failure:
        environment = child_environment() | settings
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            cwd=workspace,
        )
        started = on_failure.enter_context(UI(f"http://{HOST}:{port}", {}, process))
        started.links = _catch_up(workspace, started.address, out)
        if not _answers(process, port):
            log.seek(0)
            last = without_passwords(log.read().decode(errors="replace")).strip().splitlines()[-1:]
            raise OSError(f"MLflow's server did not start. {''.join(last)}")
        on_failure.pop_all()
    return started


def _free_port(wanted: int | None) -> int:
    try:
        with socket.create_server((HOST, USUAL_PORT if wanted is None else wanted)) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        if wanted is None:
            return _free_port(0)
        reason = "it is in use or reserved" if isinstance(error, OSError) else "no such port exists"
        raise InputError(f"--port {wanted}: {reason}. Leave it out to get a free one.") from None


def _catch_up(workspace: Path, address: str, out: Display) -> dict[str, str]:
    """Copies what a kill, a server that was down or a move left uncopied, and returns the links."""
    from pipeline.tracking.mirror import Mirror

    def on_left(left: int) -> None:
        out.show(f"Copying {folder.name} to {address}: {left:,} trials left")

    links = {}
    for folder in sorted(record_folders(workspace), key=lambda f: f.parent.name == LOCAL_TRIALS):
        try:
            with contextlib.closing(Mirror(folder, on_left)) as mirror:
                idle = mirror.record.state != "running" and mirror.is_the_writer()
                problem = mirror.catch_up(final=True) if idle else None
        except (InputError, OSError) as error:
            problem = str(error)
        if problem:
            note(f"MLflow may be behind on {folder}: {problem}")
        if experiment := Ledger.read(folder).experiment:
            name = LOCAL_TRIALS if folder.parent.name == LOCAL_TRIALS else folder.name
            links[name] = link(address, experiment)
        if problem and server_address():
            break
    return links


def _answers(process: subprocess.Popen, port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        connection = http.client.HTTPConnection(HOST, port, timeout=5)  # never through a proxy
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(connection),
        ):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        time.sleep(0.1)
    return False
