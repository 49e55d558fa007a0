"""Gives tests the node code under the name that it has in the supervisor's zipapp."""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parents[2] / "plugins" / "module_utils")]
