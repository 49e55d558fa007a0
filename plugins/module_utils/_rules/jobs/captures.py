"""Results: values that regular expressions take from a step's log, line by line."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import fields
from ..errors import invalid

STREAMS = ("stdout", "stderr")
KEEPS = ("last", "first", "all")
CAPTURE_KEYS = ("regex", "keep", "stream")
MAX_RESULTS = 100
#: Of one result that is a list. Later matches are dropped.
MAX_VALUES, MAX_CHARACTERS = 10_000, 256 * 1024
#: In a pattern with ``keep="groups"``, a group of this name stands for the whole match.
WHOLE = "_whole"


@dataclass(frozen=True)
class Capture:
    """``keep`` is one of ``KEEPS``, or Nosana's ``groups``: a list of each match and its groups.

    One with an ``error`` has that text for its value.
    """

    pattern: str
    keep: str = "last"
    streams: tuple[str, ...] = STREAMS
    error: str | None = None

    @property
    def empty(self) -> Any:
        return self.error or ([] if self.keep in ("all", "groups") else None)

    def values(self, match: re.Match[str]) -> list[str | None]:
        if self.keep == "groups":
            groups, place = [*match.groups()], match.re.groupindex.get(WHOLE)
            whole = groups.pop(place - 1) if place else None
            return [match[0] if whole is None else whole, *groups]
        return [next((group for group in match.groups() if group is not None), match[0])]


def _capture(value: object, what: str) -> Capture:
    raw = fields.mapping(value, what, CAPTURE_KEYS) if isinstance(value, Mapping) else {"regex": value}
    pattern = fields.text(raw.get("regex"), f"{what}.regex" if isinstance(value, Mapping) else what)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise invalid(f"{what} is not a Python regular expression: {error}.") from None
    streams = (fields.choice(raw["stream"], f"{what}.stream", STREAMS),) if "stream" in raw else STREAMS
    return Capture(pattern, fields.choice(raw.get("keep", "last"), f"{what}.keep", KEEPS), streams)


def parse_captures(value: object, what: str) -> dict[str, Capture]:
    if not isinstance(value, Mapping) or len(value) > MAX_RESULTS:
        raise invalid(f"{what} must be a mapping of at most {MAX_RESULTS} names to regular expressions.")
    for name in value:
        if not re.fullmatch(r"[\w-]{1,64}", str(name), re.ASCII):
            raise invalid(f"{what}: {str(name)[:70]!r} is not a name. Use up to 64 letters, digits, '_' and '-'.")
    return {str(name): _capture(item, f"{what}.{name}") for name, item in value.items()}


class Harvest:
    """The results so far. It holds no log, so its size has a limit."""

    def __init__(self, captures: Mapping[str, Capture], earlier: Mapping[str, Any] | None = None) -> None:
        self.values = {name: (earlier or {}).get(name, capture.empty) for name, capture in captures.items()}
        self._live = {name: (c, re.compile(c.pattern).search) for name, c in captures.items() if not c.error}
        lists = {name: value for name, value in self.values.items() if isinstance(value, list)}
        self._sizes = {name: sum(len(item or "") for item in value) for name, value in lists.items()}

    @property
    def full(self) -> list[str]:
        """The lists that take no more."""
        return [name for name in self._sizes if self._is_full(name)]

    def _is_full(self, name: str) -> bool:
        return self._sizes[name] >= MAX_CHARACTERS or len(self.values[name]) >= MAX_VALUES

    def feed(self, stream: str, lines: Sequence[str]) -> None:
        for name, (capture, search) in self._live.items():
            if stream not in capture.streams or (capture.keep == "first" and self.values[name] is not None):
                continue
            for match in filter(None, map(search, reversed(lines) if capture.keep == "last" else lines)):
                found = capture.values(match)
                if name not in self._sizes:
                    self.values[name] = found[0]
                    break
                if self._is_full(name):
                    break
                self.values[name] += found
                self._sizes[name] += sum(len(item or "") for item in found)
