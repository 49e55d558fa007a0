"""Resync: containers, leases, images, required images. It runs beside live work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._rules import units
from .._rules.errors import invalid
from .._rules.eviction import Policy
from .._world import files
from . import pulling
from .batch import Work
from .evicting import Evictor
from .image_batch import fetch_all, parse_orders
from .node import Node
from .reaping import ContainerReaper, reap_leases
from .sweep import Sweep


def _policy(args: Mapping[str, Any]) -> Policy:
    high, low = units.percent(args.get("disk_high"), "disk_high"), units.percent(args.get("disk_low"), "disk_low")
    if high is not None and (low is None or low > high):
        raise invalid(f"disk_low must be a percentage no higher than disk_high ({high:g}%).")
    return Policy(units.duration(args.get("unused_for"), "unused_for"), high, low or 0.0)


class Resync(Work):
    def __init__(self, node: Node, args: Mapping[str, Any]) -> None:
        super().__init__(node, args)
        self.grace = units.duration(args.get("grace"), "grace")
        self.policy = _policy(args)
        self.required = parse_orders(args, "required_images")
        self.lost_engine: str | None = args.get("forget_engine") or None

    def is_long(self) -> bool:
        """Only pulls are. A supervisor needs room on the disk, and a full one is when resync is needed most."""
        missing = any(pulling.find_local(self.node, order) is None for order in self.required.values())
        return missing and not files.is_full(self.node.state_dir)

    def preview(self) -> dict[str, Any]:
        return self._sweep(check=True)

    def run(self) -> dict[str, Any]:
        return self._sweep(check=False)

    def _sweep(self, check: bool) -> dict[str, Any]:
        node, sweep = self.node, Sweep(self.node, check)
        records, table = node.ledger.records(), node.leases.read()
        # A host with only leases needs no engine. Otherwise a silent one ends the resync here, with nothing changed.
        needs_engine = bool(records or node.ledger.images() or node.ledger.pulls() or self.required or self.lost_engine)
        if needs_engine and node.engine.info.identity == self.lost_engine:
            raise invalid("forget_engine names the engine that is in use. Give the one that resync reports as another.")
        ContainerReaper(sweep, self.grace, self.lost_engine).run(records)
        reap_leases(sweep, table, self.lost_engine)
        if needs_engine:
            present = {name: pulling.find_local(node, order) for name, order in self.required.items()}
            Evictor(sweep, self.policy, {x.image.id for x in present.values() if x}, self.lost_engine).run()
            self._fetch(sweep, [name for name, local in present.items() if local is None])
        return sweep.result()

    def _fetch(self, sweep: Sweep, missing: list[str]) -> None:
        orders = {name: self.required[name] for name in missing}
        for item in [{"name": name} for name in missing] if sweep.check else fetch_all(self.node, orders):
            group, reason = ("failed", item["msg"]) if item.get("failed") else ("pulled", "it is required")
            sweep.note(group, "image", item["name"], reason, id=item.get("id"))
