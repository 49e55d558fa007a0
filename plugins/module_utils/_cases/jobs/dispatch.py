"""Sends each call of the ``job`` module to its use case."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..._rules import fields
from ..._rules.errors import invalid
from ..node import Node
from . import control, following, handover, report
from .submit import Submission

STATES = {
    "started": control.attach,
    "stopped": control.stop,
    "absent": control.remove,
    "confirmed": control.confirm,
    "withdrawn": control.withdraw,
}
_CALLS = {"poll": following.poll, "list": handover.listing, "parcel": handover.parcel, "vanished": report.vanished}


def perform(node: Node, args: Mapping[str, Any], check: bool) -> dict[str, Any]:
    """``args['supervision']`` is from the action plugin, which makes many calls for one task."""
    sent = args.get("supervision") or {}
    if not sent:
        raise invalid("The job module needs its action plugin, so it cannot run with async. Use wait: false instead.")
    name = fields.name(args["name"], "name")
    if sent.get("call"):
        call = json.loads(sent["call"])
        return _CALLS[call["kind"]](node, name, call)
    if args["state"] == "started" and args.get("definition"):
        return Submission(node, name, args).perform(check)
    return STATES[args["state"]](node, name, args, check)
