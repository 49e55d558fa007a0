"""What a controller needs from one host to find, show or place a job. Changes nothing."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from ..._rules import engine_config, fields
from ..._rules.errors import Failure
from ..._rules.jobs import request as requests
from ..._rules.jobs.model import slug
from ..._rules.jobs.request import Request
from ..._rules.jobs.states import Manifest
from .. import downloads, pulling
from ..node import Node
from ..pulling import Order
from . import gpus, report


def require_fit(node: Node, name: str, request: Request, predecessor: Manifest | None) -> list[str]:
    """The GPUs that the job could have. Fails if the host cannot take it."""
    job = request.job
    for step in job.steps:
        for spec in step.body.specs:
            engine_config.check_runtime(spec, node.engine.info, f"{step.path}.runtime")
        if step.gpus and step.body.spec:
            engine_config.attach_mode(node.gpu_attach, node.engine.info)
    return gpus.free_for(node, name, predecessor.id if predecessor else "", request.demand) if request.demand else []


def _data_present(node: Node, request: Request) -> int:
    """How many of its downloads, volumes and host folders are here."""
    job = request.job
    resources = {resource.key: resource for step in job.steps for resource in step.known_resources}
    sources = {volume.partition(":")[0] for spec in job.specs for volume in spec.volumes if ":" in volume} - job.volumes
    cached = sum(downloads.cached(node, resource) is not None for resource in resources.values())
    return cached + sum(os.path.exists(x) if x[0] == "/" else node.engine.volume_path(x) is not None for x in sources)


def _placement(node: Node, name: str, request: Request, manifest: Manifest | None) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "matches": manifest is not None and not request.differences(manifest.digests, manifest.salt),
        "fits": False,
        "why_not": None,
        "why_not_reason": None,
        "free_gpus": [],
        "data_present": 0,
        "image_present": False,
        "last_failure": node.ledger.last_ailment(time.time()),
    }
    try:
        images = {spec.image for step in request.job.steps for spec in step.known_specs}
        facts["image_present"] = all(pulling.find_local(node, Order(x, mirrors=request.mirrors)) for x in images)
        facts["data_present"] = _data_present(node, request)
        facts.update(free_gpus=require_fit(node, name, request, manifest), fits=True)
    except Failure as failure:
        facts.update(why_not=failure.message, why_not_reason=failure.reason)
    return facts


def _status(node: Node, name: str, args: Mapping[str, Any]) -> dict[str, Any]:
    folder = node.jobs.get(name)
    manifest = folder.manifest()
    if manifest is None:
        memory = json.loads((args.get("supervision") or {}).get("call") or "{}").get("memory")
        found = report.vanished(node, name, memory) if memory else report.absent(name)
        return {**found, "vitals": [], "recorded": any(volume.job == name for volume in node.ledger.volumes())}
    run, count = folder.run(manifest.run), fields.whole(args.get("log_lines", 0), "log_lines", 0, 100_000)
    found = report.foreseen(report.of_job(manifest, run), run)
    for step in found["steps"]:
        step["log"] = run.log(slug(step["id"])).tail(count, max(count * 400, 16_000)) if count else ""
    return {**found, "vitals": run.note("vitals", []) if args.get("vitals", True) else [], "recorded": True}


def survey(node: Node, args: Mapping[str, Any]) -> dict[str, Any]:
    name = fields.name(args["name"], "name")
    request = requests.parse(args) if args.get("definition") else None
    found = _status(node, name, args)
    return {**found, **_placement(node, name, request, node.jobs.get(name).manifest())} if request else found
