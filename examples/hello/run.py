"""`make run` and `make down`: the example workload on this machine, through provision-gpu.yml."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import docker
import image
from docker.errors import DockerException

CHECKOUT = Path(__file__).resolve().parents[2]
NAME = "gpufleet-hello"
HOST_LEASES = Path(os.environ.get("GPUFLEET_LEASE_DIR", "/var/lib/gpufleet/leases"))


def has_gpu() -> bool:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return "UUID: GPU-" in listing.stdout


def has_host_leases() -> bool:
    try:
        return HOST_LEASES.exists()
    except PermissionError:
        return True


def settings() -> tuple[dict[str, Any], list[str]]:
    """The role's variables that suit this machine, and what the user should know about them."""
    variables: dict[str, Any] = {"gpufleet_hosts": "localhost"}
    notes = []
    if os.geteuid() != 0 and "GPUFLEET_STATE_DIR" not in os.environ:
        variables["gpufleet_state_dir"] = str(CHECKOUT / ".state" / "tenant")
        notes.append("You are not root, so its ledger is in .state/ in this checkout.")
    if os.geteuid() != 0 and not has_host_leases():
        variables["gpufleet_lease_dir"] = str(CHECKOUT / ".state" / "leases")
        notes.append("This machine has no lease store, so its lease is private: other users do not see it.")
    if not has_gpu():
        notes.append("This machine has no working NVIDIA GPU, so it runs without one and leases nothing.")
    elif not any(map(shutil.which, ("nvidia-container-runtime-hook", "nvidia-ctk"))):
        variables["gpufleet_gpu_attach"] = "env"
        notes.append("The NVIDIA Container Toolkit is missing, so its GPU is leased but not passed into the container.")
    return variables, notes


def main(state: str) -> int:
    try:
        engine = docker.from_env()
    except DockerException as error:
        sys.exit(f"Docker does not answer. Start it, join the group docker, or set DOCKER_HOST.\n{error}")
    variables, notes = settings()
    workload: dict[str, Any] = {"name": NAME}
    if state == "present":
        workload |= {
            "image": image.ensure(),
            "pull": "never",
            "gpu_count": int(has_gpu()),
            "ports": ["127.0.0.1::8080"],
            "health": {"path": "/"},
        }
    variables |= {"gpufleet_workload": workload, "gpufleet_state": state}
    quiet = {"ANSIBLE_LOCALHOST_WARNING": "false", "ANSIBLE_INVENTORY_UNPARSED_WARNING": "false"}
    command = ["ansible-playbook", "provision-gpu.yml", "-e", json.dumps(variables)]
    code = subprocess.run(command, cwd=CHECKOUT, env={**os.environ, **quiet}, check=False).returncode
    if code == 0 and state == "present":
        container = engine.containers.get(NAME)
        for binding in container.ports["8080/tcp"] or ():
            print(f"{NAME} is at http://{binding['HostIp']}:{binding['HostPort']}")
        if gpus := container.labels["gpufleet.gpus"]:
            print(f"It has leased {gpus}.")
        print(*notes, "Take it down with: make down", sep="\n")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
