"""The action plugin of every module with long work: sends the supervisor, starts it, polls, and shows progress."""

from __future__ import annotations

import base64
import hashlib
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._rules import units
from ..module_utils._rules.errors import Failure
from . import zipapp


class _Silence(BaseException):
    """Not an Exception, which the connection's own retries would swallow."""


def _raise_silence(*_arguments: object) -> None:
    raise _Silence


class SupervisedAction(ActionBase):
    _supports_check_mode = True

    #: Seconds for one call to the node. SSH alone would wait hours on a link that went silent.
    first_call_limit = 300
    poll_limit = 60

    @contextmanager
    def _time_limit(self, seconds: int) -> Iterator[None]:
        if self._task.timeout:  # the task's own limit uses the same alarm
            yield
            return
        previous = signal.signal(signal.SIGALRM, _raise_silence)
        signal.alarm(seconds)
        try:
            yield
        except _Silence:
            raise AnsibleConnectionFailure(f"The host gave no answer for {seconds} s.") from None
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, previous)

    def _call(self, supervision: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        arguments = {**self.arguments(), "supervision": supervision}
        with self._time_limit(self.poll_limit if "run" in supervision else self.first_call_limit):
            return dict(self._execute_module(module_args=arguments, task_vars=task_vars))

    def _poll(self, supervision: dict[str, Any], task_vars: dict[str, Any], patience: float) -> dict[str, Any]:
        """The work goes on without us, so a short loss of the connection is ridden out."""
        deadline = None
        while True:
            try:
                return self._call(supervision, task_vars)
            except AnsibleConnectionFailure:
                if deadline is None and patience:
                    self._show(f"connection lost; trying again for {units.show_duration(patience)}", task_vars)
                deadline = deadline or time.monotonic() + patience
                if time.monotonic() >= deadline:
                    raise
                time.sleep(1)

    def _show(self, event: str, task_vars: dict[str, Any]) -> None:
        if not self._task.no_log:
            host = self._task.delegate_to or task_vars.get("inventory_hostname")
            Display().display(f"[{host}] {event}", stderr=_is_machine_read())

    def arguments(self) -> dict[str, Any]:
        """The module's arguments. A subclass adds what only the controller knows."""
        return dict(self._task.args)

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        task_vars = task_vars or {}
        super().run(tmp, task_vars)
        try:
            patience = units.duration(self._task.args.get("reconnect_timeout", "30s"), "reconnect_timeout") or 0
        except Failure as failure:
            return failure.as_result()
        archive = zipapp.build()
        program = {"digest": hashlib.sha256(archive).hexdigest()}
        result = self._call(program, task_vars)
        if result.get("supervision", {}).get("needs_archive"):
            result = self._call({**program, "archive": base64.b64encode(archive).decode()}, task_vars)
        while True:
            state = result.pop("supervision", {})
            for event in state.get("events", ()):
                self._show(event, task_vars)
            if "run" not in state:
                self._remove_tmp_path(self._connection._shell.tmpdir)  # type: ignore[no-untyped-call]
                return result
            result = self._poll({"run": state["run"], "cursor": state["cursor"]}, task_vars, patience)


def _is_machine_read() -> bool:
    """Progress on standard output would break a callback that prints one JSON document there."""
    return "json" in str(getattr(constants, "DEFAULT_STDOUT_CALLBACK", ""))
