"""The host's lease table: one JSON file, changed under one lock by one rename."""

from __future__ import annotations

import grp
import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .._rules import leases
from .._rules.errors import Failure
from .._rules.leases import Table
from . import files

GROUP = "gpufleet"
MAX_BYTES = 16 * 1024 * 1024
_ADVICE = f"Use become, or add this user to the group {GROUP}. All users of a host must share one lease_dir."

T = TypeVar("T")


def _group() -> int | None:
    try:
        return grp.getgrnam(GROUP).gr_gid
    except KeyError:
        return None


class LeaseStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "leases.json"

    def read(self) -> Table:
        """Needs no lock, and creates nothing."""
        with files.explained(self.path, _ADVICE):
            try:
                with self.path.open("rb") as file:
                    content = file.read(MAX_BYTES)
            except FileNotFoundError:
                return Table()
        try:
            document = json.loads(content)
            version = leases.version_of(document)
            if version > leases.FORMAT_VERSION:
                raise Failure(
                    "store",
                    f"The lease store {self.path} has format {version}, newer than this release's "
                    f"{leases.FORMAT_VERSION}. Upgrade gpufleet.core.",
                )
            return leases.decode(document)
        except (ValueError, RecursionError) as error:
            raise Failure(
                "store",
                f"The lease store {self.path} is corrupt ({error}), so no GPU is leased or freed. Restore it, or move "
                "it aside and run your playbooks again, which leases running containers' GPUs anew.",
            ) from error

    def transact(self, change: Callable[[Table], tuple[Table, T]]) -> T:
        """Apply a pure transition. Nothing slow may happen in it: every claim on the host waits."""
        with files.explained(self.folder, _ADVICE):
            files.make_dir(self.folder, 0o2770, _group())
            with files.folder_lock(self.folder):
                before = self.read()
                after, result = change(before)
                if after != before:
                    files.replace_file(self.path, json.dumps(leases.encode(after), indent=1).encode(), 0o660)
                return result

    def update(self, change: Callable[[Table], Table]) -> None:
        """Like ``transact``, but takes no lock and creates no store when there is nothing to do."""
        table = self.read()
        if change(table) != table:
            self.transact(lambda table: (change(table), None))
