"""Builds the example's image from this machine's own Python, so that it needs no registry and no network."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import docker

HERE = Path(__file__).resolve().parent
PYTHON = str(Path(sys.executable).resolve())
LIST_MODULES = """
import encodings.idna, server, sys
for module in sys.modules.values():
    print("" if module is server else getattr(module, "__file__", ""))
"""


def _output(*command: str) -> str:
    return subprocess.run(command, cwd=HERE, capture_output=True, text=True, check=False).stdout


def _files() -> tuple[list[str], list[str]]:
    """The interpreter with the modules that the server imports, and the libraries that those load."""
    files = [PYTHON, *(line for line in _output(PYTHON, "-SEBc", LIST_MODULES).splitlines() if line.startswith("/"))]
    linked = _output("ldd", PYTHON, *(file for file in files if file.endswith(".so")))
    return files, re.findall(r"(/\S+) \(0x", linked)


def ensure() -> str:
    """The image's name. It is built only if the engine lacks it."""
    files, libraries = _files()
    sources = {str(Path(file).parent.resolve() / Path(file).name): file for file in files}
    sources |= {os.path.normpath(file): file for file in libraries}
    sources["/server.py"] = str(HERE / "server.py")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in sorted(sources.items()):
            content, entry = Path(source).read_bytes(), tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    repository, tag = "localhost/gpufleet-hello", hashlib.sha256(buffer.getvalue()).hexdigest()[:12]
    engine = docker.from_env()
    if not engine.images.list(f"{repository}:{tag}"):
        folders = ":".join(sorted({str(Path(name).parent) for name, source in sources.items() if source in libraries}))
        changes = [
            f"ENV LD_LIBRARY_PATH={json.dumps(folders)} PYTHONHOME={json.dumps(str(Path(sys.base_prefix).resolve()))}",
            f"CMD {json.dumps([PYTHON, '-S', '/server.py'])}",
            "USER 65534",
        ]
        engine.api.import_image_from_data(buffer.getvalue(), repository, tag, changes=changes)
    return f"{repository}:{tag}"
