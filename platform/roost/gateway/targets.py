"""What an inference URL names, in each dialect."""

import re
from enum import Enum
from typing import NamedTuple
from urllib.parse import unquote

from endpoints.names import ID


class Errors(Enum):
    """The form in which a client expects them."""

    STATUS = "Google's status object"
    VERTEX = "the same, but for a bad instance, which is text"
    TEXT = '{"error": "..."}'
    LINDORM = "its envelope"


class Target(NamedTuple):
    endpoint_id: str
    verb: str
    errors: Errors = Errors.TEXT
    http_method: str = "POST"
    name: str = ""
    project: str = ""
    """The short dialects give neither this nor the endpoint's whole name."""
    version: str = ""
    label: str = ""
    deployed_model_id: str = ""
    path: str = ""
    """What is invoked, with its query, as it was spelled."""


_ENDPOINT = rf"/v1(?:beta1)?/(projects/({ID})/locations/{ID}/endpoints/({ID}))"
_VERTEX = re.compile(
    rf"{_ENDPOINT}(?::(predict|rawPredict|streamRawPredict|explain|directPredict)|/chat/completions)"
)
_INVOKE = re.compile(rf"{_ENDPOINT}(?:/deployedModels/([0-9]+))?/invoke(/.*)?")
_TFSERVING = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,19})|/labels/([^/:]+))?"
    r"(?::(predict|classify|regress)|/(metadata))?"
)
_OPEN_INFERENCE = re.compile(
    r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/(infer|ready|config))?/?"
)
_LINDORM = re.compile(r"/v1/ai/models/([^/]+)/infer")

IN_THE_BODY = "?"
"""For an endpoint's id, where the body's `model` has it."""

_BY_BODY = {
    f"{root}/v1/{path}": verb
    for root in ("", "/dashscope/compatible-mode")
    for path, verb in [
        ("chat/completions", "chat"),
        ("embeddings", "openai.embeddings"),
        ("rerank", "openai.rerank"),
    ]
} | {"/dashscope/api/v1/services/rerank/text-rerank/text-rerank": "dashscope.rerank"}


def parse_target(url: bytes, http_method: str) -> Target | None:
    raw_path, _, query = url.partition(b"?")
    path = raw_path.decode("latin-1")
    if found := _INVOKE.fullmatch(path):
        name, project, endpoint_id, deployed_id, route = found.groups("")
        route = (route or "/") + f"?{query.decode('latin-1')}" * bool(query)
        return Target(
            endpoint_id,
            "invoke",
            Errors.VERTEX,
            http_method,
            name,
            project,
            "",
            "",
            deployed_id,
            route,
        )
    if found := _VERTEX.fullmatch(unquote(path)):
        # Google's generated clients, which send this, know only one form of error.
        errors = Errors.STATUS if b"$alt" in query or b"%24alt" in query else Errors.VERTEX
        return Target(found[3], found[4] or "chat", errors, name=found[1], project=found[2])
    if found := _LINDORM.fullmatch(path):
        return Target(unquote(found[1]), "lindorm.infer", Errors.LINDORM)
    if path in _BY_BODY:  # OpenAI's clients read Google's status object as one of their own errors.
        return Target(IN_THE_BODY, _BY_BODY[path], Errors.STATUS, path=path)
    if found := _TFSERVING.fullmatch(path):
        name, version, label, call, metadata = found.groups("")
        return Target(
            unquote(name),
            f"tfserving.{call or metadata or 'status'}",
            http_method="POST" if call else "GET",
            version=version and str(int(version)),
            label=unquote(label),
        )
    if found := _OPEN_INFERENCE.fullmatch(path):
        name, version, call = found.groups("")
        pin = "version" if version.isdecimal() else "label"
        target = Target(
            unquote(name),
            f"oip.{call or 'metadata'}",
            Errors.TEXT,
            "POST" if call == "infer" else "GET",
        )
        return target._replace(**{pin: unquote(version)})  # type: ignore[arg-type]
    return None
