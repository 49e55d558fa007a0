"""How an attempt ended, whether its step runs again, and how the job ends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..containers import Container
from ..units import show_duration
from .model import Job, Step
from .states import FAILED, LOST, SKIPPED, STOPPED, SUCCEEDED, StepState

# Why a step was told to end.
ORDERED, SERVED, OVERTIME, UNHEALTHY = "ordered", "served", "overtime", "unhealthy"
LONGEST_PAUSE = 60.0
#: A shutdown signals the supervisor and the steps within about this many seconds of each other.
SHUTDOWN = 120.0


@dataclass(frozen=True)
class Exit:
    """``code`` is None if the work vanished, or if it never ``started``."""

    code: int | None
    at: float | None = None
    started: bool = True
    oom_killed: bool = False
    interrupted: bool = False  # from outside, so its code says nothing of its work


@dataclass(frozen=True)
class Ending:
    status: str
    reason: str | None = None
    msg: str = ""


def was_cut_short(end: Exit, restarted: bool, engine_was_down: bool, terminated_at: float | None) -> bool:
    """``restarted``: the host did, since the attempt began. A step that checkpoints at a shutdown may exit with 0."""
    at_shutdown = terminated_at is not None and end.at is not None and -5 <= end.at - terminated_at <= SHUTDOWN
    signalled = end.code in (137, 143, 255)
    return (
        end.code is None
        or end.interrupted
        or (restarted and at_shutdown)
        or (signalled and (restarted or engine_was_down))
    )


def ended_with_engine(container: Container, engine_start: float | None, was_seen_running: bool) -> bool:
    """Whether the engine stopped it on its way down. Its code may be 0 even so."""
    if engine_start is None or engine_start <= (container.started_at or engine_start):
        return False
    return was_seen_running or (container.finished_at or 0) >= engine_start - SHUTDOWN


def of_attempt(step: Step, state: StepState, end: Exit, cut_short: bool) -> Ending:
    subject = f"Step {step.id}"
    if state.stopping == SERVED:
        return Ending(SUCCEEDED)
    if state.stopping == ORDERED:
        return Ending(STOPPED, "stopped", f"{subject} was stopped.")
    if state.stopping == OVERTIME:
        return Ending(FAILED, "overtime", f"{subject} ran past its timeout of {show_duration(step.timeout or 0)}.")
    if state.stopping == UNHEALTHY:
        return Ending(FAILED, "unhealthy", state.msg)
    if cut_short:
        return Ending(LOST, "lost", f"{subject} {'vanished' if end.code is None else 'was interrupted'}.")
    return Ending(FAILED, "crashed", f"{subject} exited with code {end.code}.") if end.code else Ending(SUCCEEDED)


def restarts(policy: str, failed: bool, attempts: int) -> bool:
    kind, _colon, tries = policy.partition(":")
    return failed and attempts <= int(tries or attempts) if kind == "on-failure" else kind != "no"


def runs_again(step: Step, policy: str, state: StepState, ending: Ending) -> bool:
    if state.stopping in (ORDERED, SERVED):
        return False
    failed = ending.status != SUCCEEDED
    return (failed and state.attempts <= step.retries) or (
        not state.stopping and restarts(policy, failed, state.attempts)
    )


def pause(attempts: int) -> float:
    return min(2.0 ** min(attempts - 1, 10), LONGEST_PAUSE)


def of_job(job: Job, states: Mapping[str, StepState]) -> Ending:
    """Once every step has ended. The first failure speaks for the job."""
    bad = [state for state in states.values() if state.status in (FAILED, LOST)]
    if bad:
        first = min(bad, key=lambda state: state.finished_at or 0)
        return Ending(first.status, first.reason, first.msg)
    if any(state.status == STOPPED for state in states.values()):
        return Ending(STOPPED, "stopped")
    for step in job.steps:
        if states[step.id].status == SKIPPED and not step.stops_with:
            return Ending(FAILED, "invalid", states[step.id].msg)
    return Ending(SUCCEEDED)
