"""Requests to the engine whose answers are long streams. The SDK takes the time limit off those."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._rules.errors import Failure

MAX_LINE = 64 * 1024

if TYPE_CHECKING:
    Stream = tuple[socket.socket, BufferedReader[Any]]


def connect(docker_host: str, timeout: float) -> socket.socket:
    if not docker_host.startswith("unix://"):
        address = urlsplit(docker_host)
        return socket.create_connection((address.hostname, address.port or 2375), timeout)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(docker_host.removeprefix("unix://"))
    except OSError:
        connection.close()
        raise
    return connection


@contextmanager
def get(docker_host: str, path: str, timeout: float, doing: str) -> Iterator[Stream | None]:
    """The connection and the body, or None for a 404. HTTP/1.0, so that the body is not in chunks."""
    try:
        connection = connect(docker_host, timeout)
    except OSError as error:
        raise Failure("engine", f"Could not {doing}: the engine does not answer ({error}).") from error
    with connection, BufferedReader(socket.SocketIO(connection, "rb"), 256 * 1024) as body:
        try:
            connection.sendall(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            status = body.readline(MAX_LINE).split()[1:2]
            while body.readline(MAX_LINE).strip():
                pass
            refusal = None if status in ([b"200"], [b"404"]) else body.read(1000).decode(errors="replace").strip()
        except OSError as error:
            refusal = str(error)
        if refusal is not None:
            raise Failure("engine", f"The engine could not {doing}: {refusal or 'it hung up'}")
        yield (connection, body) if status == [b"200"] else None
