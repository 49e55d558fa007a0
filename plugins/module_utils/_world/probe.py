"""One health check of a container's port."""

from __future__ import annotations

import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from .._rules.health import Health

#: Docker's proxy accepts on a published port and then hangs up if nothing listens behind it.
HANGUP_WINDOW = 0.3


def _tcp(host: str, port: int, health: Health) -> str | None:
    with socket.create_connection((host, port), health.timeout) as connection:
        connection.settimeout(HANGUP_WINDOW)
        try:
            return None if connection.recv(1) else "the connection was closed at once"
        except socket.timeout:
            return None


def _http(host: str, port: int, health: Health) -> str | None:
    with closing(HTTPConnection(host, port, timeout=health.timeout)) as connection:
        body = None if health.body is None else health.body.encode()
        connection.request(health.method, health.path or "/", body, dict(health.headers))
        status = connection.getresponse().status
    return None if health.accepts(status) else f"{health.method} {health.path} answered {status}"


def problem(host: str, port: int, health: Health) -> str | None:
    """Why the check did not pass, or None."""
    if not host:
        return f"the container has no address; publish port {health.port}"
    try:
        return (_http if health.path else _tcp)(host, port, health)
    except (OSError, HTTPException) as error:
        return f"port {health.port}: {getattr(error, 'strerror', None) or error}"
