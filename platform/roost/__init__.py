"""Roost's front door: the Django project, the gateway and the command."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "connect":
        raise AttributeError(f"module 'roost' has no attribute {name!r}")
    from roost.sdk import connect  # At first use, since every process imports this package.

    return connect
