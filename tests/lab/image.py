"""The one image that every lab container runs, built from Debian's packages and cached by a hash of its inputs."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from docker.errors import ImageNotFound

PACKAGES = (
    "aardvark-dns",
    "apache2-utils",
    "busybox-static",
    "ca-certificates",
    "docker-cli",
    "docker-registry",
    "docker.io",
    "iproute2",
    "iptables",
    "nftables",
    "openssh-server",
    "podman",
    "procps",
    "python3",
    "python3-docker",
    "python3-websockets",
    "rclone",
    "sudo",
    "tini",
)
LEFT_OUT = ("./dev/*", "./usr/share/doc", "./usr/share/locale", "./usr/share/man", "./var/cache/apt/archives/*.deb")


def ensure_image(client, suite):
    """Return the image's name, building it first if the engine lacks it."""
    tag = f"{suite}-{hashlib.sha256(repr((PACKAGES, LEFT_OUT)).encode()).hexdigest()[:12]}"
    name = f"gpufleet-lab:{tag}"
    try:
        client.images.get(name)
    except ImageNotFound:
        print(f"Building {name} with debootstrap; this takes a few minutes, once.", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="gpufleet-lab-") as scratch:
            archive = _bootstrap(suite, Path(scratch))
            client.api.import_image_from_file(str(archive), repository="gpufleet-lab", tag=tag)
    return name


def _bootstrap(suite, scratch):
    root, archive = scratch / "root", scratch / "root.tar"
    command = ["debootstrap", "--variant=minbase", f"--include={','.join(PACKAGES)}", suite, root]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"debootstrap failed:\n{result.stdout[-2000:]}")
    subprocess.run(["tar", "-C", root, "-cf", archive, *(f"--exclude={path}" for path in LEFT_OUT), "."], check=True)
    return archive
