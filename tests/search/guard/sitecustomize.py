"""Loaded, through PYTHONPATH, by every Python process that a test's study or cluster starts.

It refuses any connection or name look-up beyond loopback before the call is made, and writes what
it saw to GUARD_LOG. GUARD_PRIVATE, GUARD_FULL and GUARD_BARE add the checks described below.
"""

import errno
import importlib.machinery
import ipaddress
import os
import sys

PRIVATE = os.environ.get("GUARD_PRIVATE")  # a folder that this process must not touch
FULL = os.environ.get("GUARD_FULL")  # a pattern in the names of files that find the disk full
_log = os.open(os.environ["GUARD_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(*words):
    os.write(_log, " ".join(map(str, words)).replace("\n", " ").encode()[:400] + b"\n")


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def audit(event, arguments):
    host = None
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event == "socket.getnameinfo":
        host = arguments[0][0]
    elif event in ("open", "os.listdir", "os.scandir", "os.mkdir", "os.chdir"):
        path = str(arguments[0])
        if PRIVATE and path.startswith(PRIVATE):
            note("refused", event, path)
            raise PermissionError(errno.EACCES, "There is no shared file system", path)
        if FULL and FULL in path and event == "open" and arguments[2] & os.O_WRONLY:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
    if not is_loopback(host):
        note("refused", event, host, *sys.orig_argv)
        raise PermissionError(errno.EACCES, f"{host} is beyond loopback")


class Uninstalled:
    """As on a node that has only the dependencies: the product imports only as Ray delivers it."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in ("pipeline", "lightning_modules"):
            return None
        delivered = [folder for folder in sys.path if "_ray_pkg_" in folder]
        if spec := importlib.machinery.PathFinder.find_spec(name, delivered):
            return spec
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)


note("guarding", *sys.orig_argv)
sys.addaudithook(audit)
if os.environ.get("GUARD_BARE"):
    sys.meta_path.insert(0, Uninstalled)
