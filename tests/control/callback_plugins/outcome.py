"""Writes each task's result, and the stats, to the file named by OUTCOME_FILE."""

import json
import os
from pathlib import Path

from ansible.module_utils.common.json import AnsibleJSONEncoder
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "outcome"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self):
        super().__init__()
        self.results = []

    def note(self, result, ok):
        plain = {key: value for key, value in result._result.items() if key not in ("exception", "warnings")}
        self.results.append({**plain, "ok": ok})

    def v2_runner_on_ok(self, result):
        self.note(result, True)

    def v2_runner_on_failed(self, result, ignore_errors=False):
        self.note(result, False)

    def v2_playbook_on_stats(self, stats):
        outcome = {"results": self.results, "stats": stats.custom.get("_run", {}), "changed": stats.changed}
        Path(os.environ["OUTCOME_FILE"]).write_text(json.dumps(outcome, cls=AnsibleJSONEncoder))
