"""Keeps the machine's other users out of MLflow's server, which has no login.

Loopback is open to all of them, and through the server they could read and delete the owner's runs.
Linux lists who owns each socket, so the owner needs no password, also through an SSH tunnel.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path

from uvicorn.protocols.http.h11_impl import H11Protocol

_REFUSAL = b"HTTP/1.0 403 Forbidden\r\n\r\nThis MLflow server is another user's.\n"
_ESTABLISHED = "01"  # a socket that its process has closed may be listed as root's


def _listed(end: tuple[str, int], family: socket.AddressFamily) -> str:
    """An end of an IPv4 connection as Linux writes it, for a socket of this family."""
    packed = socket.inet_pton(family, "::ffff:" * (family == socket.AF_INET6) + end[0])
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{end[1]:04X}"


def user_of(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    for table in Path("/proc/net").glob("tcp*"):
        family = socket.AF_INET6 if table.name == "tcp6" else socket.AF_INET
        wanted = [_listed(client, family), _listed(server, family), _ESTABLISHED]
        for fields in map(str.split, table.read_text().splitlines()):
            if fields[1:4] == wanted:
                return int(fields[7])
    return None


class OwnerOnly(H11Protocol):
    """Serves this user and root, who may be forwarding a port, and can read the files anyway."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        ends = map(transport.get_extra_info, ("peername", "sockname"))
        if user_of(*ends) not in (os.geteuid(), 0):
            transport.write(_REFUSAL)
            transport.close()
