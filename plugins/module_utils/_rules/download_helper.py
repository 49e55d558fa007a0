"""The spec of the helper container that downloads one resource into a volume."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from . import download_scripts as scripts
from .references import Reference
from .resources import Resource, Source
from .sources import Prefix, Repository, WebFile
from .spec import Spec, parse_spec

Step = tuple[str, str, str]

_PROGRAMS = {"rclone": "rclone", "huggingface_hub": "python3", "ollama": "ollama"}
_SCRIPT_ENV = {"FOLDER": scripts.FOLDER, "MARK": scripts.MARK, "TOTAL_MARK": scripts.TOTAL_MARK, "HOME": "/tmp"}
_CLIENT_ENV = {
    "rclone": {
        "RCLONE_CONFIG": "/dev/null",
        "RCLONE_LOCAL_NO_PREALLOCATE": "true",  # room set aside would pass for bytes written
        "RCLONE_TRANSFERS": "8",
        "RCLONE_RETRIES": "1",  # of the whole copy; each request has retries of its own
    },
    "huggingface_hub": {
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_ENABLE_HF_TRANSFER": "0",
        "HF_XET_CHUNK_CACHE_SIZE_BYTES": "0",
    },
    "ollama": {"OLLAMA_MODELS": scripts.FOLDER, "OLLAMA_HOST": "127.0.0.1:11434"},
}


def _web_access(file: WebFile) -> dict[str, str]:
    """``rclone copyurl`` wants its URL on the command line, and sends headers on to wherever it is redirected.

    The http backend does neither. It appends the file's name to the URL, and after ``#`` that is never sent.
    """
    cells = (text.replace('"', '""') for header in file.headers.items() for text in header)
    return {"SECRET_URL": f"{file.url}#/", "RCLONE_HTTP_HEADERS": ",".join(f'"{cell}"' for cell in cells)}


def _remote(prefix: Prefix) -> str:
    options = {"provider": "Other" if prefix.endpoint else "AWS", "endpoint": prefix.endpoint, "region": prefix.region}
    settings = [f'{name}="{value}"' for name, value in options.items() if value]  # none of them can hold a quote
    style = ["force_path_style=false"] if prefix.in_host else []
    return f":s3,{','.join([*settings, *style])}:{prefix.bucket}/{prefix.path}"


def _steps(source: Source) -> Sequence[Step]:
    if isinstance(source, WebFile):
        return [("get", "", source.filename), *([("verify", source.sha256, source.filename)] if source.sha256 else [])]
    if isinstance(source, Repository):
        return [("hub", scripts.HUB, json.dumps([source.repo, source.revision, source.files]))]
    if not isinstance(source, Prefix):
        return [("pull", source.name, "--insecure" if source.name.startswith("http://") else "")]
    if source.in_host and source.files and not source.keys:  # such a host may be a CDN, which speaks no S3
        return [("get", f"{source.web_url}/", "\n".join(source.files))]
    return [("copy", _remote(source), "\n".join(source.files))]


def _access(source: Source) -> dict[str, str]:
    if isinstance(source, WebFile):
        return _web_access(source)
    if isinstance(source, Repository):
        return {"HF_TOKEN": source.token}
    if isinstance(source, Prefix) and source.keys:
        return {f"RCLONE_S3_{name.upper()}": value for name, value in vars(source.keys).items()}
    return {}


def helper_spec(resource: Resource, name: str, image: Reference, volume: str) -> Spec:
    first = resource.sources[0]  # credentials are the same for all
    steps = [
        ("needs", _PROGRAMS[resource.client], ""),
        *([("serve", "", "")] if resource.type == "ollama" else []),
        *(step for source in resource.sources for step in _steps(source)),
        ("finish", "a+rwX" if resource.writable else "a+rX", ""),
    ]
    endpoint = {"HF_ENDPOINT": first.endpoint} if isinstance(first, Repository) else {}
    # Each secret also stands alone, so that resync can mask it in the log of a helper that was left behind.
    secrets = {**_access(first), **{f"SECRET_{index}": secret for index, secret in enumerate(resource.secrets)}}
    return replace(
        parse_spec({"name": name, "image": str(image), "user": "0:0", "restart": "no"}),
        entrypoint=("/bin/sh", "-c", scripts.SHELL, "download"),
        command=tuple(word for step in steps for word in step),
        env={**_SCRIPT_ENV, **_CLIENT_ENV[resource.client], **endpoint},
        secret_env={variable: value for variable, value in secrets.items() if value},
        volumes=(f"{volume}:{scripts.FOLDER}",),
        stop_timeout=0,
    )
