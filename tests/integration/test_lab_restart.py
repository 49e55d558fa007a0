"""A node's restart keeps its state, and its reset ends what jobs leave."""

import pytest

STATE = "/var/lib/gpufleet"


@pytest.mark.parametrize("any_engine", ["node1", "node3"], indirect=True)
def test_a_restart_kills_processes_and_keeps_the_disk(ansible, image, any_engine):
    node = any_engine.node
    any_engine.docker(f"run -d --name before {image.ref}")
    node.run(f"mkdir -p {STATE}; cat /proc/sys/kernel/random/boot_id >{STATE}/boot; setsid -f sleep 987 &>/dev/null")
    node.restart()
    assert node.run("pgrep -f '^sleep 987'", check=False).rc == 1
    assert node.read(f"{STATE}/boot") == node.read("/proc/sys/kernel/random/boot_id")
    assert any_engine.containers()["before"] != "running"
    after = {"name": "after", "image": image.ref, "health": {"port": 8080}}
    assert ansible.module(node, "tracked_container", containers=[after])["ok"]

    any_engine.docker("network create mine")
    node.run(f"cd {STATE}; setsid -f sh -c '(cd /; env -i sleep 987) & sleep 987' &>/dev/null")
    node.reset()
    assert node.run("pgrep -f '^sleep 987'", check=False).rc == 1
    assert "mine" not in any_engine.docker("network ls")
