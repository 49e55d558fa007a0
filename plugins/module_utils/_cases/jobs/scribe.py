"""Takes one attempt's output: masks secrets, keeps the logs, and reads the results as the lines go by."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._rules.jobs.captures import STREAMS, Capture, Harvest
from ..._rules.jobs.lines import Lines
from ..._world.job_store import RunFolder

SAVE_EVERY = 0.2
BAR_EVERY = 10.0  # seconds between two states of a progress bar in the journal


def saved(folder: Path) -> dict[str, Any]:
    """An attempt's ``results`` and ``cursor``, as far as they were noted."""
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / "notes.json").read_bytes()))
    return {}


class Scribe:
    """Its memory does not grow with the output. On a full disk it drops lines, and still reads results."""

    def __init__(
        self, run: RunFolder, folder: Path, captures: Mapping[str, Capture], secrets: Sequence[str], limit: int
    ) -> None:
        label, notes = folder.name.rpartition(".")[0], saved(folder)
        self.folder = folder
        self.cursor = notes.get("cursor")
        self.harvest = Harvest(captures, notes.get("results"))
        self._log, self._journal = run.log(label, limit), run.journal(limit)
        self._prefix = f"{label} | ".encode()
        self._lines = {stream: Lines(secrets) for stream in STREAMS}
        self._saved_at = self._bar_at = float("-inf")
        self._unsaved = False

    def feed(self, runs: Sequence[tuple[str, bytes]], cursor: object = None) -> None:
        """With nothing, it only sees to what is not yet saved."""
        if runs:
            self._take([(stream, self._lines[stream].feed(data)) for stream, data in runs])
            self.cursor, self._unsaved = cursor, True
        if self._unsaved and time.monotonic() - self._saved_at >= SAVE_EVERY:
            self._save()

    def finish(self) -> None:
        self._take([(stream, lines.finish()) for stream, lines in self._lines.items()])
        self._save()

    def _take(self, runs: Sequence[tuple[str, bytes]]) -> None:
        data = b"".join(text for _stream, text in runs)
        if not data:
            return
        for stream, text in runs if self.harvest.values else ():
            self.harvest.feed(stream, text.decode(errors="replace").splitlines())
        for book, text in ((self._log, data), (self._journal, self._for_journal(data))):
            with suppress(OSError):
                book.append(text)

    def _for_journal(self, data: bytes) -> bytes:
        *lines, rest = data.split(b"\n")
        if b"\r" in data:  # of a line that was drawn over, keep what a terminal would show
            lines = [line.rstrip(b"\r").rpartition(b"\r")[2] for line in lines]
            rest = rest.rstrip(b"\r").rpartition(b"\r")[2]
        if rest and time.monotonic() - self._bar_at >= BAR_EVERY:
            lines, self._bar_at = [*lines, rest], time.monotonic()
        return self._prefix + (b"\n" + self._prefix).join(lines) + b"\n" if lines else b""

    def _save(self) -> None:
        self._saved_at, self._unsaved = time.monotonic(), False
        with suppress(OSError):
            draft = self.folder / "notes.new"
            draft.write_text(json.dumps({"cursor": self.cursor, "results": self.harvest.values}), encoding="utf-8")
            os.rename(draft, self.folder / "notes.json")
