"""What is really on a node, by its engine's word and its files, with none of the product's code."""

import json
from urllib.request import ProxyHandler, build_opener

from waiting import until

STATE = "/var/lib/gpufleet"


def fetch(url):
    """A page's text, past any proxy of the environment."""
    return build_opener(ProxyHandler({})).open(url, timeout=10).read().decode().strip()


class Witness:
    def __init__(self, node):
        self.node = node

    def docker(self, arguments, **options):
        return self.node.run(f"docker --host unix://{self.node.socket} {arguments}", **options).stdout.strip()

    def inspect(self, name):
        return json.loads(self.docker(f"inspect {name}"))[0]

    def containers(self):
        """State by name."""
        return dict(line.split() for line in self.docker("ps -a --format '{{.Names}} {{.State}}'").splitlines())

    def images(self):
        return sorted(self.docker("images --format '{{.Repository}}:{{.Tag}}'").split())

    def volumes(self):
        return self.docker("volume ls -q").split()

    def networks(self):
        """Without the engine's own."""
        return sorted(
            set(self.docker("network ls --format '{{.Name}}'").split()) - {"bridge", "host", "none", "podman"}
        )

    def job_file(self, job, path):
        """The text of a file in a job's working folder; empty if there is none."""
        return self.node.run(f"cat {self.job_folder(job)}/work/{path}", check=False).stdout

    def put_job_file(self, job, path, text=""):
        self.node.write(f"{self.job_folder(job)}/work/{path}", text)

    def job_folder(self, job):
        return f"{STATE}/tenants/default/jobs/{job}"

    def kill_conductor(self, job):
        (pid,) = self.node.run(f"pgrep -f '[p]yz conduct {self.job_folder(job)}/'").stdout.split()
        self.node.run(f"kill -KILL {pid}")

    def leases(self):
        """Owner by UUID."""
        text = self.node.run(f"cat {STATE}/leases/leases.json", check=False).stdout
        return {lease["uuid"]: lease["owner"] for lease in json.loads(text)["leases"]} if text else {}

    def records(self, table="containers"):
        path = f"{STATE}/tenants/default/ledger.sqlite3"
        script = f"import sqlite3; print(*sqlite3.connect('{path}').execute('SELECT count(*) FROM {table}').fetchone())"
        return int(self.node.run(f"[ -s {path} ] && python3 - || echo 0", input=script).stdout)

    def supervisors(self):
        return self.node.run("pgrep -f '[p]yz (supervise|conduct|wrap)'", check=False).stdout.split()

    def is_clean(self):
        return self.is_idle() and not self.volumes()

    def is_idle(self):
        return (self.containers(), self.leases(), self.records(), self.networks()) == ({}, {}, 0, [])

    def spoil_engine(self, *rules):
        """Start or instruct the faulty engine, and return its address."""
        socket, rules_file = f"{STATE}/faulty.sock", f"{STATE}/faults.json"
        self.node.write(rules_file, json.dumps(rules))
        start = f"setsid -f faulty-engine {socket} {self.node.socket} {rules_file} </dev/null >/dev/null 2>&1"
        self.node.run(f"[ -S {socket} ] || {start}")
        until(lambda: self.node.run(f"[ -S {socket} ]", check=False).rc == 0)
        return f"unix://{socket}"

    def engine_saw_hangup(self):
        return self.node.run(f"[ -e {STATE}/faults.json.closed ]", check=False).rc == 0
