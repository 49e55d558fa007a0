"""One GPU host of the lab."""

import json
import subprocess
import uuid

from .container import Container

ENGINES = {"node1": "classic", "node2": "containerd", "node3": "podman"}


class Node(Container):
    @property
    def engine(self):
        return ENGINES[self.name]

    @property
    def socket(self):
        """The path of the engine's socket on the node."""
        return "/run/podman/podman.sock" if self.engine == "podman" else "/var/run/docker.sock"

    @property
    def gpus(self):
        """The UUIDs of the node's default GPUs, in index order."""
        return [f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.name}/{index}')}" for index in range(2)]

    def set_gpus(self, config):
        """Configure the stand-in nvidia-smi and hook; tests/standins/nvidia-smi lists the keys."""
        self.write("/etc/fake-gpus.json", json.dumps(config))

    def cut_ssh(self):
        """Close open SSH connections and leave new ones unanswered."""
        self.run("/lab/ssh-link cut")

    def restore_ssh(self):
        self.run("/lab/ssh-link restore")

    def stop_engine(self):
        """Stop the engine's service. Docker stops its containers too; Podman's run on."""
        self.run("/lab/engine stop")

    def start_engine(self):
        self.run("/lab/engine start", timeout=120)

    def restart(self):
        """As a pod's restart: every process is killed, and the disk and the boot id stay."""
        key = self.read("/root/.ssh/authorized_keys")
        subprocess.run(["docker", "restart", "-t", "0", self.id], check=True, capture_output=True, timeout=120)
        self.run("/lab/boot-node", input=key)
        self.start_engine()

    def reset(self):
        """Put the node back as it was when the lab came up."""
        self.run("/lab/reset", input=json.dumps({"gpus": [{"uuid": gpu} for gpu in self.gpus]}), timeout=120)
