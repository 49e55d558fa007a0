"""After converge.yml, twice: the job ran once on the first node, and resync has run."""

import json
import os
from pathlib import Path

testinfra_hosts = ["ansible://gpu_nodes"]

FETCHED = Path(os.environ["GPUFLEET_LAB_DIR"], "results", "diamond")
FOLDER = "/var/lib/gpufleet/tenants/default/jobs/diamond"


def ran(host):
    return host.backend.get_hostname() == "node1"


def test_every_step_succeeded_once_and_the_branches_had_a_gpu_each():
    result = json.loads((FETCHED / "result.json").read_text())
    assert (result["status"], result["postmortem"]) == ("succeeded", None)
    assert [(step["status"], step["attempts"]) for step in result["steps"]] == [("succeeded", 1)] * 5
    assert sorted(uuid for step in result["steps"] for uuid in step["gpus"]) == sorted(result["gpus"])
    assert len(result["gpus"]) == 2


def test_the_outputs_and_logs_came_back():
    assert (FETCHED / "outputs/report.txt").read_text() == "3 words, web:1 web:1\n"
    assert (FETCHED / "outputs/scratch/upper").read_text() == "ALPHA\nBETA\nGAMMA\n"
    assert (FETCHED / "logs/top.log").read_text() == "words=3\n"


def test_no_container_network_lease_or_process_is_left(host):
    assert host.check_output("docker ps -aq; docker network ls -q --filter type=custom") == ""
    assert host.run("grep uuid /var/lib/gpufleet/leases/leases.json").stdout == ""
    assert host.run("pgrep -f '[.]pyz'").rc == 1


def test_its_cache_logs_and_data_stay(host):
    volumes = sorted(name.split("-")[1] for name in host.check_output("docker volume ls -q").split())
    assert volumes == ["cache", "diamond"] * ran(host)
    assert [host.file(f"{FOLDER}/{path}").exists for path in ("work/report.txt", "runs/1/logs/top")] == [ran(host)] * 2
    assert host.run(f"find {FOLDER} -name request.json -o -name '*.pyz' -o -name spare").stdout == ""
