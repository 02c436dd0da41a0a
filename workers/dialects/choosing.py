"""Chooses the dialect of a call: by its verb, or for Vertex's own verbs by its media types."""

import re
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from workers.dialects import json_text
from workers.dialects.base import Decode, Decoded, Describing, Dialect, Part, Served, each_part
from workers.dialects.files import READERS, WRITERS, FileDialect
from workers.dialects.passthrough import InstancesDialect, WholeBodyDialect
from workers.dialects.tfserving.predict import PredictDialect
from workers.dialects.verbs import TEXT, VERBS
from workers.dialects.vertex import VertexDialect, for_json
from workers.errors import BadRequest, NoSuchRoute
from workers.link import PLAINLY, CallHead
from workers.signature import Signature
from workers.tensors import Rows, Tensors

_TAKEN_FOR_JSON = ("", "application/json", "application/x-www-form-urlencoded")


def dialect_for(signature: Signature, head: CallHead, served: Served | None = None) -> Dialect:
    """Raises BadRequest if this model cannot answer such a call."""
    served = served or Served()
    if head.verb.startswith(PLAINLY):
        original = head._replace(verb=head.verb.removeprefix(PLAINLY))
        return _Plain(dialect_for(signature, original, served))
    if head.verb == "invoke":
        return _for_invoke(signature, head, served)
    if (verb := VERBS.get(head.verb)) is None:
        return _for_vertex(signature, head, served)
    if verb.dialect == TEXT:
        if signature.layout == "body":  # A predictor may speak a text API itself.
            return _for_vertex(signature, head._replace(verb="streamRawPredict"), served)
    elif verb.predicts:
        _refuse_generator(signature)
    return _made(verb.dialect, signature, head, served)


def _made(name: str, signature: Signature, head: CallHead, served: Served) -> Dialect:
    """It is imported only now, so that a replica which is never asked in gRPC needs no protobuf."""
    module, _, attribute = name.rpartition(".")
    make: Any = resolve_name(f"workers.dialects.{module}:{attribute}")
    dialect: Dialect = make(signature, head, served)
    return dialect


def _for_invoke(signature: Signature, head: CallHead, served: Served) -> Dialect:
    route = head.request.partition("\r")[0].partition("?")[0]
    if route == "GET /health":
        return _Healthy()
    if route != "POST /predict":
        raise NoSuchRoute("This model has only the routes POST /predict and GET /health")
    return _for_vertex(signature, head._replace(verb="streamRawPredict"), served)


def _for_vertex(signature: Signature, head: CallHead, served: Served) -> Dialect:
    """For `predict`, `rawPredict` and `streamRawPredict`."""
    content_type, accepted = _bare(head.content_type), _accepted(head.accept)
    if signature.task and content_type not in READERS:
        return _made(TEXT, signature, head, served)
    _refuse_generator(signature)
    if signature.layout == "body":
        if signature.independent_rows:
            return InstancesDialect()
        accept = next((kind for kind in accepted if "*" not in kind), "")
        return WholeBodyDialect(head.verb, content_type in _TAKEN_FOR_JSON, accept)
    accept = next((kind for kind in accepted if kind in (*WRITERS, "application/json")), "")
    if content_type in READERS or accept in WRITERS:
        return FileDialect(signature, head.method, content_type, accept)
    if head.verb != "predict" and signature.signature_defs:  # As Vertex's own images have it.
        return PredictDialect(signature, head, served)
    return VertexDialect(signature, head.method)


def _refuse_generator(signature: Signature) -> None:
    """Its prompts and its streams do not fit in tensors or files."""
    if signature.task == "generate":
        raise BadRequest(
            "A model that generates text takes JSON, in Vertex's, OpenAI's or Lindorm's API"
        )


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _accepted(header: str) -> list[str]:
    """The types of an Accept header, the most wanted first."""

    def weight(entry: str) -> float:
        found = re.search(r";\s*q=([01](\.\d*)?)", entry)
        return float(found[1]) if found else 1.0

    entries = sorted(header.split(","), key=weight, reverse=True)
    return [_bare(entry) for entry in entries if weight(entry) and _bare(entry)]


class _Healthy(Describing):
    answer = b"{}"


class _Plain(Dialect):
    """Reads another dialect's requests, and answers in JSON, which a rollout can compare."""

    def __init__(self, reader: Dialect) -> None:
        self._reader = reader

    def decode(self, body: bytes) -> Decoded:
        return self._reader.decode(body)

    def decoder(self, head: CallHead) -> Decode:
        return self._reader.decoder(head)

    def stack(self, rows: Rows) -> Tensors:
        return self._reader.stack(rows)

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        own = each_part(for_json(outputs), parts)
        return [json_text.write({"outputs": tensors}) for _, tensors in own]
