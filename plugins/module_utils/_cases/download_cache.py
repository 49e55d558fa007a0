"""The ledger's download volumes. A key's lock guards both its volumes and its helper container."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Collection
from dataclasses import replace

from .._world.ledger import VolumeRecord
from . import tracking
from .node import Node


def helper_name(node: Node, key: str) -> str:
    """Also the name of the lock. Tenants share an engine, and so its names."""
    return f"gpufleet-fetch-{key[:12]}-{hashlib.sha256(node.tenant.encode()).hexdigest()[:6]}"


def records(node: Node, key: str | None = None) -> list[VolumeRecord]:
    """On this engine. A job's data volumes are not among them."""
    downloads = [record for record in node.ledger.volumes() if record.job is None and key in (None, record.key)]
    return [record for record in downloads if record.engine == node.engine.info.identity]


def find(node: Node, key: str) -> VolumeRecord | None:
    return next((x for x in records(node, key) if x.complete and node.engine.volume_path(x.name) is not None), None)


def note_use(node: Node, names: Collection[str]) -> None:
    """Start the ``unused_for`` of these volumes anew. Names that are not of downloads are passed over."""
    with tracking.despite_full_disk(), node.ledger.transaction():
        for record in node.ledger.volumes():
            if record.name in names and record.job is None and record.complete:
                node.ledger.put_volume(replace(record, last_used=time.time()))


def discard(node: Node, record: VolumeRecord) -> None:
    """The caller holds the lock. A removal that breaks off leaves a volume that is never served."""
    with tracking.despite_full_disk():
        node.ledger.put_volume(replace(record, complete=False))
    node.engine.remove_volume(record.name)
    # A helper whose creation lands late would make the volume again.
    mounts = (
        x for helper in node.ledger.records(helper_name(node, record.key)) for x in helper.shape.get("volumes", ())
    )
    if not any(mount.startswith(f"{record.name}:") for mount in mounts):
        with tracking.despite_full_disk():
            node.ledger.forget_volume(record)
