"""Reports on a host's GPUs and leases. They change nothing."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from .._rules import findings, leases
from .._rules.errors import Failure
from .._rules.gpus import Gpu, LostGpu
from .._world import nvidia
from . import leasing
from .node import Node


def _ledger_findings(node: Node) -> list[dict[str, Any]]:
    records, identity = [], None
    try:
        records = node.ledger.records()
        identity = node.engine.info.identity if records else None
    except Failure as failure:
        node.skipped["engine" if records else "ledger"] = failure.message
    return list(findings.of_records(records, identity))


def lease_report(node: Node) -> dict[str, Any]:
    table, seen = leasing.observe_holders(node)
    found = list(findings.of_leases(table, seen))
    try:
        found += findings.of_gpus(table, leasing.with_gpus(node, seen))
    except Failure as failure:
        found.append(findings.finding("unreadable_gpus", None, failure.message))
    return {
        "leases": [
            {**leases.describe(lease), "status": seen.status(lease), "overdue": lease.is_overdue(seen.now)}
            for lease in table.leases
        ],
        "waiters": [{"owner": w.owner, "wants": list(w.wants), "until": w.until} for w in seen.queue(table)],
        "findings": found + _ledger_findings(node),
    }


def _gpu_facts(gpu: Gpu, slices: list[Gpu]) -> dict[str, Any]:
    facts = {key: value for key, value in asdict(gpu).items() if key not in ("parent", "mig_index", "display")}
    mig = [
        {"index": x.position, "uuid": x.uuid, "name": x.name, "memory_total_mib": x.memory_total_mib} for x in slices
    ]
    return {**facts, "healthy": not gpu.problems, "mig_devices": mig}


def _lost_facts(lost: LostGpu) -> dict[str, Any]:
    shadow = Gpu("", lost.index, "", bus_id=lost.bus_id, processes=None, problems=(lost.problem,))
    return {**_gpu_facts(shadow, []), "uuid": None, "name": None}


def gpu_report(node: Node) -> dict[str, Any]:
    inventory = nvidia.read(node.smi_timeout)
    whole = [gpu for gpu in inventory.gpus if not gpu.parent]
    gpus = [_gpu_facts(gpu, [x for x in inventory.gpus if x.parent == gpu.uuid]) for gpu in whole]
    return {
        "gpus": gpus + [_lost_facts(lost) for lost in inventory.lost],
        "driver_version": inventory.driver_version,
        "nvidia_smi": nvidia.find(),
    }
