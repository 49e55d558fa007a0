"""Where a job stands, as a result. Changes nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..._rules.errors import BLAME, Failure
from ..._rules.jobs import endings, lines
from ..._rules.jobs.model import slug
from ..._rules.jobs.states import CONFIRMED, FAILED, LOST, RUNNING, STOP, VERDICT, Manifest, StepState
from ..._rules.postmortem import Case
from ..._world.job_store import RunFolder
from .. import postmortem
from ..node import Node
from .attempt import Attempt
from .conductor import open_context
from .supplies import Supplies
from .watchman import Watchman

ABSENT = "absent"
FAILURE_LINES = 20
_STEP_KEYS = (
    *("status", "exit_code", "results", "attempts", "ready", "gpus", "endpoints"),
    *("started_at", "finished_at", "reason", "msg"),
)


def of_step(step_id: str, state: StepState) -> dict[str, Any]:
    return {"id": step_id, **{key: getattr(state, key) for key in _STEP_KEYS}}


def blank(name: str, status: str, msg: str) -> dict[str, Any]:
    nothing = dict.fromkeys(("id", "reason", "blame", "folder", "created_at", "finished_at", "postmortem"))
    flags = dict.fromkeys(("has_run", "confirmed", "supervised"), False)
    return {"name": name, "status": status, "msg": msg, "steps": [], "gpus": [], "run": 0, **nothing, **flags}


def absent(name: str) -> dict[str, Any]:
    return blank(name, ABSENT, f"There is no job {name}.")


def vanished(node: Node, name: str, memory: Mapping[str, Any]) -> dict[str, Any]:
    """For a job whose folder is gone, from what the controller remembers of it."""
    case = Case(memory.get("created_at"), None, memory.get("samples", ()), False, memory.get("gpus", ()), vanished=True)
    found = postmortem.take(node, replace(case, paths=[str(node.state_dir)]))
    result = blank(name, LOST, f"Job {name} is lost: its folder is gone from the host.")
    known = {key: memory.get(key) for key in ("id", "created_at")}
    return {**result, **known, "reason": "lost", "blame": BLAME["lost"], "has_run": True, "postmortem": found}


def _failure_text(run: RunFolder, states: Mapping[str, StepState], msg: str) -> str:
    for step_id, state in states.items():
        if state.status in (FAILED, LOST) and state.msg == msg and state.started_at:
            tail = run.log(slug(step_id)).tail(FAILURE_LINES, since=state.log_start)
            shown = "\n".join(map(lines.printable, tail.splitlines()))
            return f"{msg} The end of its log:\n{shown}" if shown.strip() else f"{msg} Its log is empty."
    return msg


def _summary(name: str, status: str, states: Mapping[str, StepState], stopping: bool) -> str:
    if status != RUNNING:
        return f"Job {name} {({'stopped': 'was stopped', 'lost': 'is lost'}).get(status, status)}."
    statuses = [state.status for state in states.values()]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    return f"Job {name} is {'stopping' if stopping else 'running'}. Steps: {counts}."


def of_job(manifest: Manifest, run: RunFolder) -> dict[str, Any]:
    state, states = run.state(), run.steps(manifest.steps)
    summary = _summary(manifest.name, state.status, states, bool(run.ordered(STOP)))
    return {
        "name": manifest.name,
        "id": manifest.id,
        "run": manifest.run,
        "status": state.status,
        "reason": state.reason,
        "blame": BLAME.get(state.reason or ""),
        "msg": f"{summary} {_failure_text(run, states, state.msg)}".strip(),
        "steps": [of_step(step_id, step) for step_id, step in states.items()],
        "gpus": list(state.gpus),
        "has_run": manifest.run > 1 or any(step.attempts for step in states.values()),
        "confirmed": run.ordered(VERDICT) == CONFIRMED,
        "supervised": state.status == RUNNING and run.is_supervised,
        "folder": str(run.work),
        "created_at": manifest.created_at,
        "finished_at": state.finished_at,
        "postmortem": run.note("postmortem", None),
        "warnings": list(state.warnings),
    }


def _losses(run: RunFolder) -> Sequence[tuple[str, str, dict[str, Any]]]:
    """The steps that a new supervisor would find lost, each with why and a post-mortem."""
    found: list[tuple[str, str, dict[str, Any]]] = []
    context = open_context(run)
    if context is None:
        return []
    context.only_looks = True
    for step in context.job.steps:
        state = context.steps[step.id]
        if state.status != RUNNING:
            continue
        attempt = Attempt(context, Supplies(context), step, state.gpus)
        end = attempt.task.poll()
        if end is None or not end.started:
            continue
        ending = attempt.judge(end)
        if ending.status == LOST and not endings.runs_again(step, attempt.body.program.restart, state, ending):
            found.append((step.id, ending.msg, found[0][2] if found else Watchman(context).look(attempt.case(end))))
    return found


def foreseen(report: Mapping[str, Any], run: RunFolder) -> dict[str, Any]:
    """Without a supervisor the stored states may be stale, as after a reboot."""
    losses: Sequence[tuple[str, str, dict[str, Any]]] = []
    if report["status"] == RUNNING and not report["supervised"]:
        with suppress(Failure):  # unknown is not gone
            losses = _losses(run)
    if not losses:
        return dict(report)
    lost = {step_id: {"status": LOST, "reason": "lost", "msg": msg, "ready": False} for step_id, msg, _found in losses}
    return {
        **report,
        "status": LOST,
        "reason": "lost",
        "blame": BLAME["lost"],
        "msg": f"Job {report['name']} is lost. {losses[0][1]}",
        "steps": [{**step, **lost.get(step["id"], {})} for step in report["steps"]],
        "postmortem": report["postmortem"] or losses[0][2],
    }
