"""Vertex AI's `{"instances": ...}` and `{"predictions": ...}`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from workers.dialects.instances import BadRequest, to_tensors
from workers.dialects.quick import QuickReader
from workers.dialects.values import describe, to_json_values
from workers.signature import Signature
from workers.tensors import Array, Rows, Tensors

_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


class VertexDialect:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._default_method = signature.default_method
        self._quick = QuickReader.for_signature(signature)

    def decode(self, body: bytes) -> tuple[str, Rows | Tensors]:
        """The method to call and its inputs."""
        if self._quick is None or (found := self._quick.read(body)) is None:
            return self.decode_generally(body)
        inputs, parameters = found
        return self._default_method if parameters is None else self._method(parameters), inputs

    def stack(self, rows: Rows) -> Tensors:
        assert self._quick is not None
        return self._quick.stack(rows)

    def decode_generally(self, body: bytes) -> tuple[str, Tensors]:
        request = _parse(body)
        if type(request) is not dict or "instances" not in request:
            raise BadRequest('The body must be a JSON object with "instances"')
        method = self._method(request.get("parameters"))
        return method, to_tensors(request["instances"], self._signature)

    def encode(self, outputs: Tensors, counts: Sequence[int]) -> list[bytes]:
        """A body for each run of rows. A prediction is an object if there are several outputs."""
        predictions: Any
        if len(outputs) == 1:
            (predictions,) = outputs.values()
        else:
            rows = zip(*outputs.values(), strict=True)
            predictions = [dict(zip(outputs, row, strict=True)) for row in rows]
        bodies, end = [], 0
        for count in counts:
            reply = {"predictions": predictions[end : (end := end + count)]}
            body = orjson.dumps(reply, _unwrap, _JSON_OPTIONS)
            if body.find(b"null") >= 0:  # That is how orjson spells NaN and the infinities.
                body = orjson.dumps(to_json_values(reply), _unwrap, _JSON_OPTIONS)
            bodies.append(body)
        return bodies

    def _method(self, parameters: Any) -> str:
        if parameters is None:
            return self._default_method
        if type(parameters) is not dict:
            raise BadRequest(f'"parameters" must be an object, got {describe(parameters)}')
        method = parameters.get("method", self._default_method)
        if type(method) is not str or method not in self._signature.methods:
            known = ", ".join(self._signature.methods)
            raise BadRequest(f"parameters.method: this model has {known}; got {describe(method)}")
        return method


def _parse(body: bytes) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(body)
    try:
        return json.loads(body)  # Slower, but takes the bare NaN that Python clients send.
    except RecursionError:
        raise BadRequest("The body is nested too deeply") from None
    except ValueError as error:
        raise BadRequest(f"The body is not valid JSON: {error}") from None


def _unwrap(array: Array) -> Any:
    """What orjson cannot write by itself: text, objects and strided views."""
    if array.dtype.kind in "biuf" and not array.flags.c_contiguous:
        return np.ascontiguousarray(array)
    return array.tolist()
