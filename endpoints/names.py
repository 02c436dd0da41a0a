"""Resource names, and the ids that they are made of."""

import re
import secrets
from pathlib import PurePath
from typing import NamedTuple

from endpoints.errors import invalid

ID = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}"
"""Wider than Vertex's ids, so that any other server's model names fit."""

ALIAS = r"[A-Za-z][A-Za-z0-9_.-]{0,127}"
DEFAULT_ALIAS = "default"
DEFAULT_PROJECT = "default"
DEFAULT_LOCATION = "us-central1"

UPLOADS_BUCKET = "roost-uploads"
"""Where the command stages files. An import removes what it took from here."""

_MODEL_NAME = re.compile(rf"projects/({ID})/locations/({ID})/models/({ID})(?:@([\w.-]+))?")


class Parent(NamedTuple):
    project: str
    location: str

    def __str__(self) -> str:
        return f"projects/{self.project}/locations/{self.location}"


class VersionName(NamedTuple):
    parent: Parent
    model_id: str
    version: str | None = None
    """A number or an alias. None is the default version."""

    def __str__(self) -> str:
        suffix = f"@{self.version}" if self.version else ""
        return f"{self.parent}/models/{self.model_id}{suffix}"


def parse_version_name(name: str) -> VersionName:
    if not (found := _MODEL_NAME.fullmatch(name)):
        raise invalid(f"{name[:200]!r} is not projects/P/locations/L/models/MODEL[@VERSION].")
    return VersionName(Parent(found[1], found[2]), found[3], found[4])


def new_id() -> str:
    """Eighteen digits, like the ids that Google makes up."""
    return str(10**17 + secrets.randbelow(9 * 10**17))


def is_model_file(path: PurePath, folder: PurePath) -> bool:
    """False for what tools leave in a model's folder: `.git`, `.venv`, `__pycache__` and so on."""
    parts = path.relative_to(folder).parts
    return not any(part.startswith(".") or part == "__pycache__" for part in parts)
