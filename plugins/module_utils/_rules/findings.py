"""What is wrong with a host's leases and GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .claims import Seen
from .containers import Record
from .gpus import activity
from .leases import ALIVE, DEAD, UNKNOWN, Table


def finding(kind: str, uuid: str | None, detail: str) -> dict[str, Any]:
    return {"kind": kind, "uuid": uuid, "detail": detail}


def of_leases(table: Table, seen: Seen) -> Iterator[dict[str, Any]]:
    for lease in table.leases:
        status, who = seen.status(lease), f"{lease.owner}'s {lease.holder}"
        if status == DEAD:
            yield finding("dead_lease", lease.uuid, f"{who} has ended. The next claim or resync frees the GPU.")
        elif status == UNKNOWN:
            yield finding("unknown_holder", lease.uuid, f"{who} could not be checked, so the lease stays.")
        if status == ALIVE and lease.is_overdue(seen.now):
            yield finding("overdue_lease", lease.uuid, f"{who} is still at work past its ttl.")


def of_gpus(table: Table, seen: Seen) -> Iterator[dict[str, Any]]:
    live, gpus = seen.live(table), seen.inventory.gpus
    for lost in seen.inventory.lost:
        yield finding("unhealthy_gpu", None, f"The GPU at {lost.bus_id} is lost: {lost.problem}")
    for lease in live:
        if all(gpu.uuid != lease.uuid for gpu in gpus):
            yield finding("missing_gpu", lease.uuid, f"{lease.owner} holds it, but nvidia-smi does not list it.")
    for gpu in gpus:
        if gpu.problems and not gpu.parent:
            yield finding("unhealthy_gpu", gpu.uuid, "; ".join(gpu.problems))
        if any(lease.overlaps(gpu.uuid, gpu.parent) for lease in live):
            continue
        attached = [f"container {attachment.name}" for attachment in seen.attachments if attachment.uuid == gpu.uuid]
        visible = None if gpu.parent or gpu.processes is None else activity(gpu)
        if user := next(iter(attached), visible):
            yield finding("unleased_use", gpu.uuid, f"In use without a lease: {user}.")


def of_records(records: Sequence[Record], engine: str | None) -> Iterator[dict[str, Any]]:
    for record in records:
        uuid = next(iter(record.gpus), None)
        if record.failure:
            yield finding("removal_failing", uuid, f"{record.name} could not be removed: {record.failure}")
        if engine and record.engine != engine:
            repair = f"If that is gone for good, run resync with forget_engine: {record.engine}"
            yield finding("engine_changed", uuid, f"{record.name} was created on another engine. {repair}")
