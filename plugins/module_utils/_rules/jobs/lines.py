"""From a program's raw output to whole lines without secrets, and from the engine's log frames to that output."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ..errors import MASK

LOG_LIMIT, MIN_LOG_LIMIT = "100MiB", 64 * 1024
MAX_LINE = 64 * 1024  # a longer one is taken in pieces
MIN_SECRET = 4  # masking anything shorter would garble a log, and hide nothing
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def maskable(secrets: Iterable[str]) -> list[str]:
    """Each line of each secret, longest first."""
    parts = {part.strip() for secret in secrets for part in secret.splitlines()}
    return sorted((part for part in parts if len(part) >= MIN_SECRET), key=lambda part: (-len(part), part))


def printable(line: str) -> str:
    """Without what would steer a terminal."""
    return _CONTROL.sub("", line)


class Lines:
    """One stream. What it holds back is less than a line's limit and a secret's length."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [part.encode(errors="replace") for part in maskable(secrets)]
        self._overlap = max(map(len, self._secrets), default=1) - 1
        self._rest = b""

    def feed(self, data: bytes) -> bytes:
        """What is complete now. A carriage return ends a line too, as progress bars have no other end."""
        data = self._rest + data
        for secret in self._secrets:
            data = data.replace(secret, MASK.encode())
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > MAX_LINE + self._overlap:
            end = len(data) - self._overlap
        self._rest = data[end:]
        return data[:end]

    def finish(self) -> bytes:
        rest, self._rest = self._rest, b""
        return rest and rest + b"\n"


class Frames:
    """Splits the engine's log stream, and passes over what an earlier reading has had.

    ``cursor`` is the latest timestamp so far, and how many frames came from its first on.
    """

    def __init__(self, cursor: Sequence[str | int] | None) -> None:
        self._stamp, self._count = (str(cursor[0]).encode(), int(cursor[1])) if cursor else (b"", 0)
        self._skip = self._count
        self._rest = b""

    @property
    def cursor(self) -> tuple[str, int]:
        return self._stamp.decode(errors="replace"), self._count

    def _is_new(self, stamp: bytes) -> bool:
        if stamp > self._stamp:
            self._stamp, self._count, self._skip = stamp, 0, 0
        elif self._skip:
            if stamp == self._stamp or self._skip < self._count:
                self._skip -= 1
            return False
        self._count += 1
        return True

    def feed(self, data: bytes) -> list[tuple[str, bytes]]:
        """Runs of output, each of one stream."""
        data, at = self._rest + data, 0
        runs: list[tuple[int, list[bytes]]] = []
        while at + 8 <= len(data) and (end := at + 8 + int.from_bytes(data[at + 4 : at + 8], "big")) <= len(data):
            stream, (stamp, _space, text), at = data[at], data[at + 8 : end].partition(b" "), end
            if stream in (1, 2) and self._is_new(stamp):
                if not runs or runs[-1][0] != stream:
                    runs.append((stream, []))
                runs[-1][1].append(text)
        self._rest = data[at:]
        return [("stdout" if stream == 1 else "stderr", b"".join(texts)) for stream, texts in runs]
