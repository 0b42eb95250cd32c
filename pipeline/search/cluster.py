"""Starts a private Ray that stays on loopback and contacts no one, or joins a running cluster."""

import contextlib
import importlib
import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray._private import node, ray_constants, state, utils, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError
from ray.job_config import JobConfig

import lightning_modules
import pipeline
from lightning_modules.errors import InputError
from pipeline.search import forkserver
from pipeline.search.signals import uninterrupted

_PACKAGES = [Path(package.__path__[0]) for package in (pipeline, lightning_modules)]
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # set by `ray job submit`

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # with statistics off, Ray still reports that fact
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, workers would ask a package index
    "PYTHONBREAKPOINT": "",  # Ray sets it; listed here, it is put back afterwards
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: the node's address is 127.0.0.1
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback
}
_PRIVATE_CONFIG = {
    "enable_worker_prestart": False,  # Tune's actors cannot use those workers
    "prestart_worker_first_driver": False,
    "worker_niceness": 0,
    "worker_register_timeout_seconds": 900,  # the fork server may be compiling kernels
    "enable_metrics_collection": False,
    "enable_ray_event": False,
    "task_events_report_interval_ms": 0,
}
# The API server asks cloud metadata addresses who it is, even with no dashboard. The other two
# serve an autoscaler and forward logs, and would only cost start-up time.
_UNWANTED = ("start_api_server", "start_monitor", "start_log_monitor")


@dataclass(frozen=True)
class Cluster:
    private: bool
    scratch: Path

    def nodes(self) -> list[Mapping[str, float]]:
        """The resources of each node that is alive."""
        return [entry["Resources"] for entry in ray.nodes() if entry["Alive"]]

    def promised(self) -> list[Mapping[str, float]]:
        """The resources of each kind of node that an autoscaler may add."""
        config = None if self.private else state.state.get_cluster_config()
        return (
            [dict(g.resources) for g in config.node_group_configs if g.max_count] if config else []
        )


@contextlib.contextmanager
def connect(address: str | None, scratch: Path, forks: Path | None) -> Iterator[Cluster]:
    """A private Ray ends with the block. A cluster that was joined is only left.

    `forks` is the socket of the fork server that gives a private Ray its workers.
    """
    if ray.is_initialized():
        raise InputError(
            "This process is already connected to Ray. Call ray.shutdown() first, and give the "
            "cluster's address to run on it."
        )
    with contextlib.ExitStack() as stack:
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(environment(_ALWAYS))
        stack.enter_context(_quiet())
        stack.callback(_leave)
        if address:
            _join(address, stack)
        else:
            _start(scratch, forks, stack)
        yield Cluster(not address, scratch)


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Ray's own messages would repeat, at length, what the study says about its trials."""
    logger = logging.getLogger("ray")
    earlier = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(earlier)


def _start(scratch: Path, forks: Path | None, stack: contextlib.ExitStack) -> None:
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # or Ray would write one to ~/.ray
    stack.enter_context(environment(_PRIVATE | token))
    AuthenticationTokenLoader.instance().reset_cache()
    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    if forks:
        stack.enter_context(environment({forkserver.SOCKET: str(forks)}))
        script = mock.patch.object(ray_constants, "SETUP_WORKER_FILENAME", forkserver.__file__)
        stack.enter_context(script)
    changes: Any = dict.fromkeys(_UNWANTED, lambda *args, **options: None)
    changes["start_ray_processes"] = _start_node
    # Told that the dashboard cannot be imported, Ray starts its node agent without the modules.
    bare = mock.patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError())
    with uninterrupted(), mock.patch.multiple(node.Node, **changes), bare:
        _init(
            "local",
            worker_path=[str(_PACKAGES[0].parent)],
            include_dashboard=False,
            _temp_dir=str(scratch),
            _system_config=dict(_PRIVATE_CONFIG),
        )


def _start_node(head: node.Node, start: Any = node.Node.start_ray_processes) -> None:
    """Imports Tune while the node comes up. Ray would sleep, a whole second at a time."""
    start(head)
    importlib.import_module("ray.tune")
    deadline = time.monotonic() + 10
    while not head.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
        time.sleep(0.02)


def _join(address: str, stack: contextlib.ExitStack) -> None:
    if "://" in address:
        raise InputError(
            f"{address} is not the address of a cluster's head, such as 10.0.0.1:6379. Run on one "
            "of the cluster's nodes, or send the command there with `ray job submit`."
        )
    if address != "auto":
        _knock(address)
    modules = [str(package) for package in _PACKAGES]
    if job := json.loads(os.environ.get(_JOB_CONFIG, "{}")):  # Ray cannot merge two such lists
        modules += (job.get("runtime_env") or {}).pop("py_modules", [])
        stack.enter_context(environment({_JOB_CONFIG: json.dumps(job)}))
    try:
        _init(address, worker_path=[], runtime_env={"py_modules": modules})
    except AuthenticationError:
        raise InputError(
            f"The cluster at {address} needs its token. Copy it to ~/.ray/auth_token, or set "
            "RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH."
        ) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"Cannot join the cluster at {address}: {cause}") from None


def _knock(address: str) -> None:
    """Ray would go on trying for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it must be HOST:PORT")
        with socket.create_connection((parts.hostname, parts.port), timeout=10) as head:
            head.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")  # how gRPC says hello
            if head.recv(5) == b"HTTP/":
                raise ValueError("that is a web port, such as the dashboard's. Try port 6379")
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}") from None


class _Job(JobConfig):
    """Ray puts the current folder first on the workers' path, where a user's own `pipeline.py`
    would hide this package."""

    worker_path: list[str]

    def _serialize(self) -> Any:
        self._py_driver_sys_path = self.worker_path
        return super()._serialize()


def _init(address: str, worker_path: list[str], **options: Any) -> None:
    job = _Job()
    job.worker_path = worker_path
    # Ray's own handler would turn SIGTERM into an exit that skips the clean-up.
    no_handler = mock.patch.object(utils, "set_sigterm_handler")
    # This thread prints the nodes' warnings whatever `log_to_driver` says.
    no_warnings = mock.patch.object(worker, "listen_error_messages")
    with no_handler, no_warnings:
        ray.init(address, job_config=job, log_to_driver=False, configure_logging=False, **options)


def _leave() -> None:
    with uninterrupted():
        ray.shutdown(wait_for_processes=True)
