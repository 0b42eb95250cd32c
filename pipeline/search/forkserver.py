"""Imports torch, Lightning and Ray once, and forks each worker of a private Ray from that process.

Those imports take longer than a small study's training, and every worker would repeat them.
Ray runs this file in place of its own worker script; it asks the server for a worker, and stands
in for it until it ends. So this file imports only the standard library until it serves.
"""

import argparse
import contextlib
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SOCKET = "RNNSTUDY_FORK_SERVER"  # the variable through which a stand-in finds the server
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


@contextlib.contextmanager
def fork_server(scratch: Path) -> Iterator[Path | None]:
    """Yields the server's socket at once, or None where forking is not safe."""
    if sys.platform != "linux" or any(Path(driver).exists() for driver in _GPU_DRIVERS):
        yield None
        return
    path = scratch / "fork"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen(1024)  # requests wait here until the imports are done
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, "serve", str(listener.fileno()), str(os.getpid())],
            pass_fds=[listener.fileno()],
            # A thread pool would not survive the fork. Each trial sets its own count of threads.
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the driver
        )
    try:
        yield path
    finally:
        server.kill()
        server.wait()


def _die_with(parent: int) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        os._exit(1)


def _serve(listener: socket.socket, driver: int) -> None:
    _die_with(driver)
    sys.path.insert(0, str(Path(__file__).parents[2]))
    gc.disable()
    with contextlib.suppress(Exception):  # each worker meets it again, and reports it
        import pipeline.search.worker  # noqa: F401
        from pipeline.trial import warm_up

        warm_up()
    gc.freeze()  # collections would touch, and so copy, every shared page
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system clears away ended workers
    server = os.getpid()
    while True:
        connection, _ = listener.accept()
        with connection:
            if not os.fork():
                listener.close()
                _die_with(server)
                _work(connection)


def _work(stand_in: socket.socket) -> None:
    """Does what Ray's `setup_worker.py` does, short of starting a new interpreter."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray ends a worker's whole group
    request = json.loads(stand_in.makefile("rb").readline())
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language")
    setup, sys.argv = parser.parse_known_args(request["arguments"])
    os.environ.update(request["environment"] | json.loads(setup.context).get("env_vars", {}))
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


def _stand_in() -> None:
    request = {"arguments": sys.argv[1:], "environment": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(os.environ[SOCKET])
        except OSError:  # the server was killed, perhaps for memory: start a worker the slow way
            setup = str(Path(sys.argv[1]).with_name("setup_worker.py"))
            os.execv(sys.executable, [sys.executable, setup, *sys.argv[1:]])
        server.sendall(json.dumps(request).encode() + b"\n")
        server.recv(1)  # returns when the worker ends


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        _serve(socket.socket(fileno=int(sys.argv[2])), driver=int(sys.argv[3]))
    else:
        _stand_in()
