"""Arguments in, one call, result out."""

from __future__ import annotations

import select
from collections.abc import Callable
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.parameters import remove_values

from .._cases.node import Node, open_node
from .._rules.errors import Failure

SHORT_SECRET = 8
_FREE_TEXT = ("invocation", "msg", "log", "diff")


def caller_is_gone() -> bool:
    """Whether nobody reads our output any more. Without a terminal, a lost SSH session sends no signal."""
    poller = select.poll()
    poller.register(1, 0)
    return bool(poller.poll(0))


def _mask(module: AnsibleModule, result: dict[str, Any]) -> None:
    """Ansible masks a secret wherever it occurs, so a secret such as ``1`` would garble ids, ports and reasons.

    Short ones are masked only in the parts that can quote them.
    """
    result["invocation"] = {"module_args": module.params}
    for key in _FREE_TEXT:
        if key in result:
            result[key] = remove_values(result[key], module.no_log_values)
    module.no_log_values -= {value for value in module.no_log_values if len(value) < SHORT_SECRET}


def respond(module: AnsibleModule, work: Callable[[Node], dict[str, Any]]) -> None:
    node = None
    try:
        node = open_node(module.params)
        result = work(node)
    except Failure as failure:
        result = failure.as_result()
    for warning in dict.fromkeys([*result.pop("warnings", ()), *(node.warnings if node else ())]):
        module.warn(warning)
    if node and node.skipped:
        result["skipped_checks"] = node.skipped
    if not module._diff:
        result.pop("diff", None)
    _mask(module, result)
    if result.get("failed") is True:
        module.fail_json(**result)
    module.exit_json(**{"changed": False, **result})
