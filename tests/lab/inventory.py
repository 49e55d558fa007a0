"""The lab's Ansible inventory."""

import json

SSH_OPTIONS = (
    "IdentitiesOnly=yes",
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "LogLevel=ERROR",
    "ServerAliveInterval=2",
    "ServerAliveCountMax=2",
)


def render(nodes, key_file):
    """Return the inventory as JSON, which is YAML too. Settings are per host, so that other hosts can be mixed in."""
    groups = {"gpu_nodes": {"hosts": {}}, "podman_nodes": {"hosts": {}}}
    for node in nodes:
        groups["podman_nodes" if node.engine == "podman" else "gpu_nodes"]["hosts"][node.name] = {
            "ansible_host": node.address,
            "ansible_user": "root",
            "ansible_ssh_private_key_file": str(key_file),
            "ansible_ssh_common_args": " ".join(f"-o {option}" for option in SSH_OPTIONS),
            "ansible_ssh_timeout": 5,
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
        }
    return json.dumps({"all": {"children": groups}}, indent=2) + "\n"
