"""Options in which secrets sit among plain values, such as a signed URL's query."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._rules.errors import MASK


def _values(value: object) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _values(item)
    else:
        yield str(value)


def withhold(module: AnsibleModule, option: str) -> dict[str, Any]:
    """The module's arguments. The ``no_log`` option is hidden as a whole, and the work must scrub its secrets itself.

    Ansible would mask each of its values wherever it occurs, and so garble every ``http`` and every name.
    """
    args = dict(module.params)
    others = set(_values([value for name, value in args.items() if name != option]))
    module.no_log_values -= set(_values(args[option])) - others
    module.params[option] = MASK if args[option] else args[option]
    return args
