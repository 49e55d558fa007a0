"""After converge.yml: the first node's pull froze, the second serves, and resync has run."""

import json
import sqlite3
from contextlib import closing

testinfra_hosts = ["ansible://gpu_nodes"]


def serves(host):
    return host.backend.get_hostname() == "node2"


def test_only_the_workload_and_the_strangers_container_are_left(host):
    containers = host.check_output("docker ps -a --format '{{.Names}}={{.State}}'").split()
    assert sorted(containers) == ["strangers-job=exited", *["web=running"] * serves(host)]


def test_only_their_images_are_left(host):
    images = host.check_output("docker images --format '{{.Repository}}'").split()
    assert sorted(images) == ["registry:5000/strangers", *["registry:5000/web"] * serves(host)]


def test_the_workload_answers(host):
    assert host.run("busybox wget -qO- http://127.0.0.1:8080/").stdout == "web:1\n" * serves(host)


def test_leases_match_the_gpus_that_containers_have(host):
    leases = json.loads(host.file("/var/lib/gpufleet/leases/leases.json").content_string)["leases"]
    requests = [x.inspect()["HostConfig"]["DeviceRequests"] for x in host.docker.get_containers(status="running")]
    assert [lease["uuid"] for lease in leases] == [uuid for found in requests for uuid in found[0]["DeviceIDs"]]
    assert len(leases) == serves(host)


def test_the_stall_is_on_record(host, tmp_path):
    (tmp_path / "ledger").write_bytes(host.file("/var/lib/gpufleet/tenants/default/ledger.sqlite3").content)
    with closing(sqlite3.connect(tmp_path / "ledger")) as ledger:
        assert ledger.execute("SELECT reason FROM ailments").fetchall() == [("stalled",)] * (not serves(host))


def test_the_exited_containers_log_was_saved(host):
    assert json.loads(host.check_output("cat /var/lib/gpufleet/tenants/default/exits/*"))["log"] == "all done\n"


def test_no_supervisor_stays(host):
    assert host.run("pgrep -f '[p]yz supervise'").rc == 1


def test_the_folders_have_their_modes(host):
    assert [host.file(f"/var/lib/gpufleet/{path}").mode for path in ("tenants/default", "leases")] == [0o700, 0o2770]
