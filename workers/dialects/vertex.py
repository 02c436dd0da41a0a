"""Vertex AI's `{"instances": ...}` and `{"predictions": ...}`."""

from collections.abc import Sequence
from typing import Any

from workers.dialects import json_text
from workers.dialects.base import Dialect
from workers.dialects.instances import to_tensors
from workers.dialects.quick import QuickReader
from workers.dialects.values import describe
from workers.errors import BadRequest
from workers.signature import Signature
from workers.tensors import Rows, Tensors


def read_request(body: bytes) -> dict[str, Any]:
    request = json_text.parse(body)
    if type(request) is not dict or "instances" not in request:
        raise BadRequest('The body must be a JSON object with "instances"')
    return request


def to_predictions(outputs: Tensors) -> Any:
    """One for each row: a value, or an object if there are several outputs."""
    if len(outputs) == 1:
        (predictions,) = outputs.values()
        return predictions
    return [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]


def write_predictions(outputs: Tensors, counts: Sequence[int]) -> list[bytes]:
    predictions, bodies, end = to_predictions(outputs), [], 0
    for count in counts:
        bodies.append(json_text.write({"predictions": predictions[end : (end := end + count)]}))
    return bodies


def check_method(method: Any, signature: Signature) -> str:
    if type(method) is not str or method not in signature.methods:
        known = ", ".join(signature.methods)
        raise BadRequest(f"parameters.method: this model has {known}; got {describe(method)}")
    return method


def method_of(parameters: Any, default: str, signature: Signature) -> str:
    if parameters is not None and type(parameters) is not dict:
        raise BadRequest(f'"parameters" must be an object, got {describe(parameters)}')
    return check_method((parameters or {}).get("method", default), signature)


class VertexDialect(Dialect):
    def __init__(self, signature: Signature, default_method: str = "") -> None:
        self._signature = signature
        self._default_method = check_method(default_method or signature.default_method, signature)
        self._quick = QuickReader.for_signature(signature)

    def decode(self, body: bytes) -> tuple[str, Rows | Tensors]:
        if self._quick is None or (found := self._quick.read(body)) is None:
            return self.decode_generally(body)
        inputs, parameters = found
        return self._default_method if parameters is None else self._method(parameters), inputs

    def decode_generally(self, body: bytes) -> tuple[str, Tensors]:
        request = read_request(body)
        method = self._method(request.get("parameters"))
        return method, to_tensors(request["instances"], self._signature)

    def stack(self, rows: Rows) -> Tensors:
        assert self._quick is not None
        return self._quick.stack(rows)

    def encode(self, outputs: Tensors, counts: Sequence[int]) -> list[bytes]:
        return write_predictions(outputs, counts)

    def _method(self, parameters: Any) -> str:
        return method_of(parameters, self._default_method, self._signature)
