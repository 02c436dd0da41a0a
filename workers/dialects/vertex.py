"""Vertex AI's `{"instances": ...}` and `{"predictions": ...}`."""

from collections.abc import Sequence
from typing import Any

from workers.dialects import codec, json_text
from workers.dialects.base import Decoded, Dialect, Part
from workers.dialects.instances import to_tensors
from workers.dialects.quick import QuickReader
from workers.dialects.values import describe
from workers.errors import BadRequest
from workers.signature import Signature
from workers.tensors import Rows, Tensors, as_batch


def read_request(body: bytes) -> dict[str, Any]:
    return _checked(json_text.parse(body))


def _checked(request: Any) -> dict[str, Any]:
    if type(request) is not dict or "instances" not in request:
        raise BadRequest('The body must be a JSON object with "instances"')
    return request


def for_json(outputs: Tensors) -> Tensors:
    for name, array in outputs.items():
        if array.dtype.hasobject and array.size and type(array.flat[0]) is bytes:
            outputs = outputs | {name: codec.to_text(name, array)}
    return outputs


def to_predictions(outputs: Tensors) -> Any:
    """One for each row: a value, or an object if there are several outputs."""
    outputs = for_json(outputs)
    if len(outputs) == 1:
        (predictions,) = outputs.values()
        return predictions
    return [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]


def write_predictions(outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
    return json_text.write_each(b"predictions", to_predictions(outputs), [p.rows for p in parts])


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
        self._default_method = check_method(default_method or signature.default_method, signature)
        self._signature = signature.for_method(self._default_method)
        self._quick = QuickReader(self._signature, ["instances"], [("parameters", Any, None)])

    def decode(self, body: bytes) -> Decoded:
        if type(request := self._quick.read(body)) is dict:
            return self._decode_request(_checked(request))
        if request is not None and request.instances:
            if request.parameters is None:
                return self._default_method, request.instances
            method = method_of(request.parameters, self._default_method, self._signature)
            if method == self._default_method or not self._signature.signature_defs:
                return method, request.instances
        return self.decode_generally(body)

    def decode_generally(self, body: bytes) -> tuple[str, Tensors]:
        return self._decode_request(read_request(body))

    def _decode_request(self, request: dict[str, Any]) -> tuple[str, Tensors]:
        signature, instances = self._signature, request["instances"]
        named = request.get("signature_name") if signature.signature_defs else None
        default = self._default_method if named is None or str(named) == "" else named
        method = method_of(request.get("parameters"), default, signature)
        inputs = to_tensors(instances, signature.for_method(method))
        return method, as_batch(signature, method, inputs, len(instances))

    def stack(self, rows: Rows) -> Tensors:
        return self._quick.stack(rows)

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        return write_predictions(outputs, parts)
