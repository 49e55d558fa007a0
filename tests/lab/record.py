"""Record the engines' pull streams and errors into tests/fixtures/pull-streams, in labs made for the purpose."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from .fleet import TESTS, Lab
from .proxy import Proxy
from .registry import AUTH_PORT, REGISTRY_USER

TARGET = TESTS / "fixtures" / "pull-streams"
MB = 1_000_000
# Debian suite: {name in the recordings: node}
ENGINES = {
    "trixie": {"classic": "node1", "containerd": "node2", "podman": "node3"},
    "testing": {"containerd28": "node2"},
}
# Case: (faults, seconds to watch). Only the image's last layer is larger than 2 MB.
CASES = {
    "clean": ([], 30),
    "throttled": ([partial(Proxy.throttle, bytes_per_second=MB // 2)], 30),
    "frozen": ([partial(Proxy.throttle, bytes_per_second=2 * MB), partial(Proxy.freeze, after_bytes=2 * MB)], 12),
    "resumed": ([partial(Proxy.throttle, bytes_per_second=MB), partial(Proxy.cut, after_bytes=3 * MB, times=1)], 30),
    "restarted": (
        [partial(Proxy.throttle, bytes_per_second=MB), partial(Proxy.cut, after_bytes=2 * MB, resume=False)],
        40,
    ),
}


def pull(node, image, limit=60, auth=None):
    request = {"socket": node.socket, "image": image, "auth": auth or {}, "limit": limit}
    return json.loads(node.run("/lab/watch_pull.py", input=json.dumps(request), timeout=limit + 10).stdout)


def record_streams(lab, image, engines):
    for case, (faults, limit) in CASES.items():
        lab.reset()
        for node in engines.values():
            for fault in faults:
                fault(lab.proxy, node)
        with ThreadPoolExecutor() as pool:
            pulls = pool.map(partial(pull, image=image.ref, limit=limit), engines.values())
        for engine, result in zip(engines, pulls, strict=True):
            lines = (json.dumps(line, separators=(",", ":")) + "\n" for line in result["lines"])
            (TARGET / f"{engine}-{case}.jsonl").write_text("".join(lines))


def failures(lab, image, node):
    """Yield each failing pull's case and result."""
    yield "unknown repository", pull(node, "registry:5000/no/such:1")
    yield "unknown tag", pull(node, f"registry:5000/{image.name}:no-such")
    yield "missing credentials", pull(node, image.at(AUTH_PORT))
    login = {"username": REGISTRY_USER, "password": "wrong", "serveraddress": f"registry:{AUTH_PORT}"}
    yield "wrong password", pull(node, image.at(AUTH_PORT), auth=login)
    yield "unresolvable registry name", pull(node, f"nowhere.invalid:5000/{image.name}:{image.tag}")
    yield "connection refused", pull(node, image.at(5009))
    yield "invalid reference", pull(node, "registry:5000/Not Valid:1")
    lab.proxy.refuse(node)
    yield "503", pull(node, image.ref)


def collect_errors(lab, image, engines):
    lab.reset()
    for engine, node in engines.items():
        for case, result in failures(lab, image, node):
            event = result["lines"][-2]["event"]
            message = event.get("errorDetail", event)["message"]
            yield {"engine": engine, "case": case, "status": result["status"], "message": message}


def main():
    errors = []
    for suite, names in ENGINES.items():
        with tempfile.TemporaryDirectory() as folder:
            try:
                lab = Lab.up(folder, suite)
                engines = {engine: lab.nodes[name] for engine, name in names.items()}
                for engine, node in engines.items():
                    version = node.run(f"docker --host unix://{node.socket} version --format '{{{{.Server.Version}}}}'")
                    print(f"Recording {engine} {version.stdout.strip()}")
                image = lab.push("team/model:1", pad=[4 * MB])
                record_streams(lab, image, engines)
                errors += collect_errors(lab, image, engines)
            finally:
                Lab(folder).down()
    (TARGET / "errors.json").write_text(json.dumps(errors, indent=2) + "\n")


if __name__ == "__main__":
    main()
