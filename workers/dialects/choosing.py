"""Chooses the dialect of a call, by its verb and its media types."""

import re
from collections.abc import Sequence
from importlib import import_module
from typing import cast

from workers.dialects import json_text, npy, tables
from workers.dialects.base import Decode, Decoded, Describing, Dialect, Part, Served, each_part
from workers.dialects.passthrough import InstancesDialect, WholeBodyDialect
from workers.dialects.tfserving.predict import PredictDialect
from workers.dialects.vertex import VertexDialect, for_json
from workers.errors import BadRequest, NoSuchRoute
from workers.link import PLAINLY, CallHead
from workers.signature import Signature
from workers.tensors import Rows, Tensors, as_batch, count_rows

_CSV_TYPES = ("text/csv", "application/csv", "text/tab-separated-values")
_NPY_TYPES = ("application/x-npy", "application/npy")
_READERS = dict.fromkeys(_CSV_TYPES, tables.read) | dict.fromkeys(_NPY_TYPES, npy.read)
_WRITERS = dict.fromkeys(_CSV_TYPES[:2], tables.write) | dict.fromkeys(_NPY_TYPES, npy.write)
_TAKEN_FOR_JSON = ("", "application/json", "application/x-www-form-urlencoded")
_FOR_TEXT = ("chat", "dashscope.rerank", "lindorm.infer", "openai.embeddings", "openai.rerank")

_BY_VERB = {
    "directPredict": "direct.DirectDialect",
    "oip.infer": "open_inference.infer.InferDialect",
    "oip.metadata": "open_inference.metadata.MetadataDialect",
    "oip.config": "open_inference.metadata.MetadataDialect",
    "tfserving.predict": "tfserving.predict.PredictDialect",
    "tfserving.classify": "tfserving.examples.RestDialect",
    "tfserving.regress": "tfserving.examples.RestDialect",
    "tfserving.metadata": "tfserving.metadata.MetadataDialect",
    "tfserving.grpc.Predict": "tfserving.grpc.PredictDialect",
    "tfserving.grpc.Classify": "tfserving.examples.GrpcDialect",
    "tfserving.grpc.Regress": "tfserving.examples.GrpcDialect",
    "tfserving.grpc.GetModelMetadata": "tfserving.grpc.MetadataDialect",
}
"""Imported at first use, so that a replica which is never asked in gRPC needs no protobuf."""


def dialect_for(signature: Signature, head: CallHead, served: Served | None = None) -> Dialect:
    if head.verb.startswith(PLAINLY):
        return _Plain(dialect_for(signature, head._replace(verb=head.verb[len(PLAINLY) :]), served))
    if head.verb == "invoke":
        route = head.request.partition("\r")[0].partition("?")[0]
        if route == "GET /health":
            return _Healthy()
        if route != "POST /predict":
            raise NoSuchRoute("This model has only the routes POST /predict and GET /health")
    if head.verb == "invoke" or (head.verb in _FOR_TEXT and signature.layout == "body"):
        head = head._replace(verb="streamRawPredict")  # A predictor may speak any of these itself.
    if (signature.task or head.verb in _FOR_TEXT) and not _is_file(head):
        text = import_module("workers.dialects.text")
        if own := cast(Dialect | None, text.dialect_for(signature, head, served or Served())):
            return own
    if signature.task == "generate" and not re.search("metadata|config", head.verb, re.IGNORECASE):
        raise BadRequest(
            "A model that generates text takes JSON, in Vertex's, OpenAI's or Lindorm's API"
        )
    if head.verb in _BY_VERB:
        module, _, name = _BY_VERB[head.verb].rpartition(".")
        kind = getattr(import_module(f"workers.dialects.{module}"), name)
        dialect: Dialect = kind(signature, head, served or Served())
        return dialect
    content_type = _bare(head.content_type)
    accepted = _accepted(head.accept)
    if signature.layout == "body":
        if signature.independent_rows:
            return InstancesDialect()
        accept = next((kind for kind in accepted if "*" not in kind), "")
        return WholeBodyDialect(head.verb, content_type in _TAKEN_FOR_JSON, accept)
    accept = next((kind for kind in accepted if kind in (*_WRITERS, "application/json")), "")
    if content_type in _READERS or accept in _WRITERS:
        return FileDialect(signature, head.method, content_type, accept)
    if head.verb != "predict" and signature.signature_defs:  # As Vertex's own images have it.
        return PredictDialect(signature, head, served or Served())
    return VertexDialect(signature, head.method)


class _Healthy(Describing):
    answer = b"{}"


class _Plain(Dialect):
    """Reads another dialect's requests, and answers with the outputs as JSON."""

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


def _is_file(head: CallHead) -> bool:
    return head.verb not in _FOR_TEXT and _bare(head.content_type) in _READERS


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _accepted(header: str) -> list[str]:
    """The types of an Accept header, the most wanted first."""

    def weight(entry: str) -> float:
        found = re.search(r";\s*q=([01](\.\d*)?)", entry)
        return float(found[1]) if found else 1.0

    entries = sorted(header.split(","), key=weight, reverse=True)
    return [_bare(entry) for entry in entries if weight(entry) and _bare(entry)]


class FileDialect(VertexDialect):
    """A request or a reply in CSV or `.npy`. The other side may be Vertex's JSON."""

    def __init__(self, signature: Signature, method: str, content_type: str, accept: str) -> None:
        super().__init__(signature, method)
        self._read = _READERS.get(content_type)
        self._write = _WRITERS.get(accept)
        if self._write:
            self.media_type = accept.encode() + b"; charset=utf-8" * (accept in _CSV_TYPES)

    def decode(self, body: bytes) -> Decoded:
        if self._read is None:
            return super().decode(body)
        method, inputs = self._default_method, self._read(body, self._signature)
        return method, as_batch(self._signature, method, inputs, count_rows(inputs))

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        if self._write is None:
            return super().encode(outputs, parts)
        return [self._write(own) for _, own in each_part(for_json(outputs), parts)]
