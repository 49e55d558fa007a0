"""What a controller needs from one host to find, show or place a job. Changes nothing."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..._rules import fields
from ..._rules.jobs.slugs import slug
from ..node import Node
from . import report


def _status(node: Node, name: str, args: Mapping[str, Any]) -> dict[str, Any]:
    folder = node.jobs.get(name)
    manifest = folder.manifest()
    if manifest is None:
        memory = json.loads((args.get("supervision") or {}).get("call") or "{}").get("memory")
        found = report.vanished(node, name, memory) if memory else report.absent(name)
        return {**found, "vitals": [], "recorded": any(volume.job == name for volume in node.ledger.volumes())}
    run, count = folder.run(manifest.run), fields.whole(args.get("log_lines", 0), "log_lines", 0, 100_000)
    found = report.as_it_is(manifest, run)
    for step in found["steps"]:
        step["log"] = run.log(slug(step["id"])).tail(count, max(count * 400, 16_000)) if count else ""
    return {**found, "vitals": run.note("vitals", []) if args.get("vitals", True) else [], "recorded": True}


def survey(node: Node, args: Mapping[str, Any]) -> dict[str, Any]:
    name = fields.name(args["name"], "name")
    if not args.get("definition"):
        return _status(node, name, args)
    from ..._rules.jobs import request
    from . import fitting

    wanted = request.parse(args)
    return {**_status(node, name, args), **fitting.assess(node, name, wanted, node.jobs.get(name).manifest())}
