"""Vertex AI's `{"instances": ...}` and `{"predictions": ...}`."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from workers.dialects.instances import BadRequest, to_tensors
from workers.dialects.matrix import read_matrix
from workers.dialects.values import describe, to_json_values
from workers.signature import Signature
from workers.tensors import NUMBERS, Array, Tensors

_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


class VertexDialect:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._default_method = signature.default_method
        self._matrix = _matrix_input(signature)

    def decode(self, body: bytes) -> tuple[str, Tensors]:
        """The method to call and its inputs."""
        if self._matrix is not None:
            name, dtype, width = self._matrix
            if (found := read_matrix(body, width)) is not None:
                rows, parameters = found
                return self._method(parameters), {name: rows.astype(dtype, copy=False)}
        return self.decode_generally(body)

    def decode_generally(self, body: bytes) -> tuple[str, Tensors]:
        request = _parse(body)
        if type(request) is not dict or "instances" not in request:
            raise BadRequest('The body must be a JSON object with "instances"')
        method = self._method(request.get("parameters"))
        return method, to_tensors(request["instances"], self._signature)

    def encode(self, outputs: Tensors) -> bytes:
        """One prediction for each row: a value, or an object if there are several outputs."""
        predictions: Any
        if len(outputs) == 1:
            (predictions,) = outputs.values()
        else:
            rows = zip(*outputs.values(), strict=True)
            predictions = [dict(zip(outputs, row, strict=True)) for row in rows]
        body = orjson.dumps({"predictions": predictions}, _unwrap, _JSON_OPTIONS)
        if b"null" in body:  # That is how orjson spells NaN and the infinities.
            body = orjson.dumps(
                {"predictions": to_json_values(predictions)}, _unwrap, _JSON_OPTIONS
            )
        return body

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


def _matrix_input(signature: Signature) -> tuple[str, np.dtype[Any], int] | None:
    """The name, dtype and width of the input, if it is a single matrix of floats."""
    if signature.layout == "columns":
        return NUMBERS, np.dtype(NUMBERS), len(signature.inputs)
    match signature.inputs:
        case [field] if field.dtype.startswith("float") and len(field.shape) == 1:
            width = field.shape[0]
            return (field.name, np.dtype(field.dtype), width) if width else None
    return None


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
