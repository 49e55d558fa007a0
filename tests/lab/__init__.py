"""A lab of GPU hosts in containers: real engines behind SSH, a real registry, and faults on demand."""

from .container import CommandFailed
from .fleet import Lab, LabNotUp
from .registry import AUTH_PORT, MIRROR_PORT, OPEN_PORT, REGISTRY_PASSWORD, REGISTRY_USER

__all__ = [
    "AUTH_PORT",
    "MIRROR_PORT",
    "OPEN_PORT",
    "REGISTRY_PASSWORD",
    "REGISTRY_USER",
    "CommandFailed",
    "Lab",
    "LabNotUp",
]
