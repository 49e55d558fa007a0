"""The lab's registry, and the small images that tests push to it."""

import gzip
import hashlib
import json
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection
from urllib.parse import urlsplit

from . import layers
from .container import Container

OPEN_PORT, MIRROR_PORT, AUTH_PORT = 5000, 5001, 5002
PUSH_PORT = 5100
REGISTRY_USER, REGISTRY_PASSWORD = "lab", "lab-password"

WEB_SERVER = "trap 'exit 0' TERM; httpd -f -p 8080 -h /www & wait $!"
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
CONFIG = "application/vnd.docker.container.image.v1+json"
LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"


@dataclass(frozen=True)
class Image:
    name: str
    tag: str
    digest: str
    size: int  # of all layers together, as downloaded

    @property
    def ref(self):
        return self.at(OPEN_PORT)

    def at(self, port):
        """The same image's reference at another of the registry's ports."""
        return f"registry:{port}/{self.name}:{self.tag}"


class Registry(Container):
    def push(self, name_with_tag, cmd=None, files=None, pad=(), env=None, volumes=(), more=()):
        """Build and push an image of these layers: busybox, `files`, random bytes per size in `pad`, and `more`.

        `cmd` is a list or shell text. By default the image serves /www, whose index.html holds name:tag, on port 8080.
        """
        name, _, tag = name_with_tag.partition(":")
        tag = tag or "latest"
        cmd = cmd or WEB_SERVER
        tars = [
            self._busybox_layer,
            layers.files_layer({"/www/index.html": f"{name}:{tag}\n", **(files or {})}),
            *(layers.pad_layer(f"{name}:{tag}", index, size) for index, size in enumerate(pad)),
            *more,
        ]
        config = {
            "architecture": self._architecture,
            "os": "linux",
            "created": "2025-01-01T00:00:00Z",
            "config": {
                "Cmd": ["/bin/sh", "-c", cmd] if isinstance(cmd, str) else list(cmd),
                "Env": [f"{key}={value}" for key, value in {"PATH": "/bin", **(env or {})}.items()],
                "Volumes": {path: {} for path in volumes} or None,
            },
            "rootfs": {"type": "layers", "diff_ids": [_digest(tar) for tar in tars]},
            "history": [{"created_by": "lab"} for _ in tars],
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._upload(name, CONFIG, json.dumps(config).encode()),
            "layers": [self._upload(name, LAYER, gzip.compress(tar, compresslevel=1, mtime=0)) for tar in tars],
        }
        body = json.dumps(manifest).encode()
        self._request("PUT", f"/v2/{name}/manifests/{tag}", body, MANIFEST)
        return Image(name, tag, _digest(body), sum(layer["size"] for layer in manifest["layers"]))

    def has(self, name, tag):
        tags = f"/var/lib/registry/docker/registry/v2/repositories/{name}/_manifests/tags"
        return self.run(f"[ -d {tags}/{tag} ]", check=False).rc == 0

    @cached_property
    def _busybox_layer(self):
        return layers.busybox_layer(self.read("/bin/busybox"), self.run("busybox --list").stdout.split())

    @cached_property
    def _architecture(self):
        return self.run("dpkg --print-architecture").stdout.strip()

    def _upload(self, name, media_type, blob):
        digest = _digest(blob)
        location = urlsplit(self._request("POST", f"/v2/{name}/blobs/uploads/")["Location"])
        self._request("PUT", f"{location.path}?{location.query}&digest={digest}", blob)
        return {"mediaType": media_type, "size": len(blob), "digest": digest}

    def _request(self, method, path, body=b"", content_type="application/octet-stream"):
        with closing(HTTPConnection(self.address, PUSH_PORT, timeout=120)) as connection:
            connection.request(method, path, body, {"Content-Type": content_type})
            reply = connection.getresponse()
            if reply.status >= 300:
                raise RuntimeError(f"The registry answered {method} {path} with {reply.status}: {reply.read()}")
            return reply.headers


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
