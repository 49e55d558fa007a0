"""A job's ``files`` on the controller: finding them, their digest, and the archive that carries them."""

from __future__ import annotations

import hashlib
import io
import json
import os
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..module_utils._rules.errors import invalid
from ..module_utils._rules.jobs.model import File

MAX_BYTES, MAX_FILES = 2 * 1024**3, 100_000
#: They change by themselves, and would make every rerun a changed job.
LEFT_OUT = (".git", "__pycache__", "gpufleet-jobs")


@dataclass(frozen=True)
class _Member:
    source: Path | bytes
    size: int
    mode: int
    what: str

    def open(self) -> IO[bytes]:
        try:
            return io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")
        except OSError as error:
            raise invalid(f"{self.what}: cannot read {error.filename}: {error.strerror}.") from None


class Bundle:
    """``locate`` finds a relative path, or gives None. Nothing below ``own_output`` is sent."""

    def __init__(self, files: Sequence[File], locate: Callable[[str], Path | None], own_output: Path | None) -> None:
        self.warnings: list[str] = []
        self._members: dict[str, _Member] = {}
        self._own_output = own_output
        total = 0
        for index, file in enumerate(files):
            for dest, member in self._expand(file, f"files[{index}]", locate):
                self._members[posixpath.normpath(dest)] = member
                total += member.size
                if total > MAX_BYTES or len(self._members) > MAX_FILES:
                    advice = "Name less, or let the host download large data through resources."
                    raise invalid(f"{member.what}: the job's files are over 2 GiB or {MAX_FILES} files. {advice}")

    def _expand(self, file: File, what: str, locate: Callable[[str], Path | None]) -> Iterator[tuple[str, _Member]]:
        if file.src is None:
            content = (file.content or "").encode(errors="surrogateescape")
            yield file.dest, _Member(content, len(content), 0o644 if file.mode is None else file.mode, what)
            return
        source = locate(file.src)
        if source is None:
            raise invalid(
                f"{what}: there is no {file.src} on the controller. Give its path from the definition's file."
            )
        for path in self._walk(source, what) if source.is_dir() else [source]:
            if not path.is_file():
                self.warnings.append(f"{what}: {path} is not sent, as it is neither a file nor a real folder.")
                continue
            facts = path.stat()
            mode = (0o755 if facts.st_mode & 0o100 else 0o644) if file.mode is None else file.mode
            dest = path.name if file.dest == "." and path == source else f"{file.dest}/{path.relative_to(source)}"
            yield dest, _Member(path, facts.st_size, mode, what)

    def _walk(self, top: Path, what: str) -> Iterator[Path]:
        def refuse(error: OSError) -> None:
            raise invalid(f"{what}: cannot read {error.filename}: {error.strerror}.")

        for folder, folders, names in os.walk(top, onerror=refuse):
            here = Path(folder)
            folders[:] = sorted(x for x in folders if x not in LEFT_OUT and (here / x).resolve() != self._own_output)
            yield from (here / name for name in sorted([*names, *(x for x in folders if (here / x).is_symlink())]))

    def digest(self) -> str | None:
        """Of names, modes and content; None for no files. Job folders keep a hash of this, so it is a format."""
        whole = hashlib.sha256()
        for dest, member in sorted(self._members.items()):
            own = hashlib.sha256()
            with member.open() as content:
                while block := content.read(1024 * 1024):
                    own.update(block)
            whole.update(json.dumps([dest, member.mode, own.hexdigest()]).encode())
        return whole.hexdigest() if self._members else None

    def pack(self, target: Path, now: float) -> None:
        with tarfile.open(target, "w:gz", compresslevel=1) as archive:
            for dest, member in sorted(self._members.items()):
                info = tarfile.TarInfo(dest)
                info.size, info.mode, info.mtime = member.size, member.mode, int(now)
                with member.open() as content:
                    archive.addfile(info, content)
