"""Reads an inference URL: which endpoint it names, and what it asks of it."""

import re
from enum import Enum
from typing import NamedTuple
from urllib.parse import unquote

from endpoints.names import ID
from workers.dialects.verbs import VERBS


class Errors(Enum):
    """The form in which a client expects errors."""

    STATUS = "Google's status object"
    VERTEX = "the same, but for a bad instance, which is text"
    TEXT = '{"error": "..."}'
    LINDORM = "its envelope"


class Target(NamedTuple):
    endpoint_id: str
    verb: str
    errors: Errors = Errors.TEXT
    http_method: str = "POST"
    """The one that the verb takes, which need not be the one that the client used."""
    name: str = ""
    """The endpoint's whole name. Only Vertex's URLs give it, or the project."""
    project: str = ""
    version: str = ""
    label: str = ""
    deployed_model_id: str = ""
    path: str = ""
    """The route to ask of a user's own server, with its query, as the client spelled it."""

    @property
    def is_tfserving(self) -> bool:
        """Its clients are known to match on the words of TF Serving's errors."""
        return self.verb.startswith("tfserving.")


IN_THE_BODY = "?"
"""In place of an endpoint's id, where the body's `model` has it."""

_ENDPOINT = rf"/v1(?:beta1)?/(projects/({ID})/locations/{ID}/endpoints/({ID}))"
_VERTEX = re.compile(
    rf"{_ENDPOINT}(?::(predict|rawPredict|streamRawPredict|explain|directPredict)|/chat/completions)"
)
_INVOKE = re.compile(rf"{_ENDPOINT}(?:/deployedModels/([0-9]+))?/invoke(/.*)?")
_SHORT = [
    (name, http_method, re.compile(path))
    for name, verb in VERBS.items()
    if verb.request
    for http_method, path in [verb.request.split(" ", 1)]
]


def parse_target(url: bytes, http_method: str) -> Target | None:
    """None for a URL that is not a call to a model."""
    raw_path, _, query = url.partition(b"?")
    path = raw_path.decode("latin-1")
    if found := _INVOKE.fullmatch(path):
        return _invoke_target(found, http_method, query.decode("latin-1"))
    if found := _VERTEX.fullmatch(unquote(path)):
        name, project, endpoint_id, verb = found.groups()
        # Google's generated clients, which send this, know only one form of error.
        errors = Errors.STATUS if b"$alt" in query or b"%24alt" in query else Errors.VERTEX
        return Target(endpoint_id, verb or "chat", errors, name=name, project=project)
    for verb, own_method, pattern in _SHORT:
        if found := pattern.fullmatch(path):
            return _short_target(found, verb, own_method)
    return None


def _invoke_target(found: re.Match[str], http_method: str, query: str) -> Target:
    name, project, endpoint_id, deployed_model_id, route = found.groups("")
    return Target(
        endpoint_id,
        "invoke",
        Errors.VERTEX,
        http_method,
        name=name,
        project=project,
        deployed_model_id=deployed_model_id,
        path=(route or "/") + (f"?{query}" if query else ""),
    )


def _short_target(found: re.Match[str], verb: str, http_method: str) -> Target:
    parts = found.groupdict("")
    if "model" not in parts:  # OpenAI's clients read Google's status object as an error of theirs.
        return Target(IN_THE_BODY, verb, Errors.STATUS, http_method, path=found.string)
    version = parts.get("version", "")
    return Target(
        unquote(parts["model"]),
        verb,
        Errors.LINDORM if verb == "lindorm.infer" else Errors.TEXT,
        http_method,
        version=version and (version.lstrip("0") or "0"),
        label=unquote(parts.get("label", "")),
    )
