"""Gives a job a new supervisor."""

from __future__ import annotations

from ..._rules.jobs.states import RUNNING, Manifest
from ..._world import children, files
from ..._world.job_store import RunFolder
from ..node import Node


def lock_name(job_name: str) -> str:
    return f"job/{job_name}"


def revive(node: Node, manifest: Manifest, run: RunFolder) -> bool:
    """Give a running job a supervisor if it has none: the program that it was started with."""
    if run.is_supervised:
        return False
    with node.locks.hold(lock_name(manifest.name), files.LOCK_TIMEOUT) as held, files.explained(run.path):
        if not held or run.is_supervised or not run.path.exists() or run.state().status != RUNNING:
            return False
        children.detach(run.program, "conduct", run.path, b"")
    return True
