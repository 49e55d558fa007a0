"""Where a job and its steps stand. Job folders store these, so they are a format: fields may only be added."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

PENDING = "pending"
RUNNING = "running"
SUCCEEDED = "succeeded"
FAILED = "failed"
STOPPED = "stopped"
SKIPPED = "skipped"
LOST = "lost"
ENDED = frozenset({SUCCEEDED, FAILED, STOPPED, SKIPPED, LOST})


@dataclass(frozen=True)
class StepState:
    """``running`` is written, with the ``handle`` that finds the work again, before anything runs."""

    status: str = PENDING
    attempts: int = 0
    handle: str | None = None
    epoch: str | None = None  # names the host's boot and its pid 1 as the attempt began
    ready: bool = False
    stopping: str | None = None  # why it was told to end, written before the signal
    started_at: float | None = None
    finished_at: float | None = None
    exit_code: int | None = None
    reason: str | None = None
    msg: str = ""
    results: Mapping[str, Any] = field(default_factory=dict)
    gpus: Sequence[str] = ()
    address: str | None = None  # where a process on the host reaches it
    endpoints: Mapping[str, str] = field(default_factory=dict)
    mounts: Mapping[str, str] = field(default_factory=dict)  # the host's folder for each target


@dataclass(frozen=True)
class JobState:
    """The supervisor's part."""

    status: str = RUNNING
    placed: bool = False  # it has its GPUs
    gpus: Sequence[str] = ()
    reason: str | None = None
    msg: str = ""
    finished_at: float | None = None
    terminated_at: float | None = None  # when a supervisor last got SIGTERM, as at a shutdown
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Orders:
    """The controllers' part."""

    confirmed: bool = False
    stop: bool = False
    force: bool = False  # without time to checkpoint


@dataclass(frozen=True)
class Manifest:
    """What is fixed when a job is submitted. It holds no secret, and outlasts the definition."""

    name: str
    id: str
    created_at: float
    steps: Sequence[str]
    digests: Mapping[str, str]  # salted with ``salt``, by part of the request
    salt: str
    outputs: Sequence[str] = ()
    has_processes: bool = False
    run: int = 1  # counts replacements
