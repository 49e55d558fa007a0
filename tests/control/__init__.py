"""Drives the lab as a user does, through ansible-playbook, and looks at it as an outsider does."""

from .controller import REPOSITORY, Controller
from .witness import STATE, Witness, fetch

__all__ = ["REPOSITORY", "STATE", "Controller", "Witness", "fetch"]
