"""Files below a folder that a container can write to. No link planted there is ever followed out of it."""

from __future__ import annotations

import glob
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


@contextmanager
def _parent(root: str, path: str, mode: int | None = None) -> Iterator[tuple[int, str]]:
    """The folder that holds a path, and its last part. With a ``mode``, missing folders are made."""
    *folders, name = [part for part in path.split("/") if part not in ("", ".")] or ["."]
    if ".." in (*folders, name):
        raise OSError(0, "it leads out of its folder", path)
    with ExitStack() as stack:
        descriptor = os.open(root, _FOLDER)
        stack.callback(os.close, descriptor)
        for folder in folders:
            if mode is not None:
                with suppress(FileExistsError):
                    os.mkdir(folder, mode, dir_fd=descriptor)
                    made = os.open(folder, _FOLDER | os.O_NOFOLLOW, dir_fd=descriptor)
                    stack.callback(os.close, made)
                    os.fchmod(made, mode)
            descriptor = os.open(folder, _FOLDER | os.O_NOFOLLOW, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        yield descriptor, name


def open_file(root: str, path: str) -> IO[bytes]:
    with _parent(root, path) as (folder, name):
        file = os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(0, "it is not a plain file", path)
    return file


def unpack(stream: IO[bytes], root: str, prefix: str = "", folder_mode: int = 0o700) -> list[str]:
    """Write a tar stream's files and folders below ``root/prefix``. Returns the names of what else it held."""
    left_out = []
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            path = f"{prefix}/{member.name}"
            content = archive.extractfile(member) if member.isfile() else None
            if content:
                _write(root, path, content, member, folder_mode)
            elif member.islnk():
                with open_file(root, f"{prefix}/{member.linkname}") as twin:
                    _write(root, path, twin, member, folder_mode)
            elif member.isdir():
                with _parent(root, f"{path}/x", folder_mode):
                    pass
            else:
                left_out.append(member.name)
    return left_out


def _write(root: str, path: str, content: IO[bytes], member: tarfile.TarInfo, folder_mode: int) -> None:
    with _parent(root, path, folder_mode) as (folder, name):
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            shutil.copyfileobj(content, file, 1024 * 1024)
            file.flush()
            os.fchmod(file.fileno(), member.mode & 0o777)
            os.utime(file.fileno(), (member.mtime, member.mtime))


def _walk(path: str, problems: list[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    for folder, folders, names in os.walk(path, onerror=lambda e: problems.append(f"{e.filename}: {e.strerror}")):
        linked = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        yield from (os.path.join(folder, name) for name in sorted([*names, *linked]))


def matches(root: str, pattern: str, problems: list[str]) -> Iterator[tuple[str, str, os.stat_result]]:
    """Each file that a pattern names or holds: its path below the root, that path without links, and its facts.

    ``root`` must have no links itself.
    """
    literal, inside = os.path.normpath(os.path.join(root, pattern)), os.path.join(root, "")
    hits = [literal] if os.path.lexists(literal) else glob.iglob(glob.escape(inside) + pattern, recursive=True)
    for hit in hits:
        for path in _walk(hit, problems) if f"{os.path.realpath(hit)}/".startswith(inside) else [hit]:
            real = os.path.realpath(path)
            try:
                facts = os.stat(real) if real.startswith(inside) else None
            except OSError as error:
                problems.append(f"{path}: {error.strerror}")
                continue
            if facts and stat.S_ISREG(facts.st_mode):
                yield os.path.relpath(path, root), os.path.relpath(real, root), facts
            else:
                problems.append(f"{path}: {'not a plain file' if facts else 'a link that leads out of its folder'}")
