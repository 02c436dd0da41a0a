"""Vertex's `:directPredict`, whose tensors are in the order of the model's inputs and outputs."""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec

from workers.dialects import codec, fitting, json_text
from workers.dialects.base import Decoded, Dialect, Part, Served, each_part
from workers.dialects.values import BadValue, bytes_to_json
from workers.dialects.vertex import check_method
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import Signature
from workers.tensors import Array, Tensors

_TYPES = {
    "BOOL": ("bool", "boolVal"),
    "STRING": ("bytes", "stringVal"),
    "FLOAT": ("float32", "floatVal"),
    "DOUBLE": ("float64", "doubleVal"),
    **{f"INT{bits}": (f"int{bits}", "intVal") for bits in (8, 16, 32)},
    "INT64": ("int64", "int64Val"),
    **{f"UINT{bits}": (f"uint{bits}", "uintVal") for bits in (8, 16, 32)},
    "UINT64": ("uint64", "uint64Val"),
}
"""In the order of their numbers, from 1: the dtype of each, and the field that holds its values."""

_NAMES = {dtype: name for name, (dtype, _) in _TYPES.items()} | {
    "float16": "FLOAT",
    "object": "STRING",
}


class DirectDialect(Dialect):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self._signature = signature
        self._method = check_method(head.method or signature.default_method, signature)

    def decode(self, body: bytes) -> Decoded:
        request = json_text.parse(body)
        try:
            tensors = msgspec.convert(request["inputs"], list[dict[str, Any]])
            named = [_field(tensor, "structVal") for tensor in tensors]
            if len(named) == 1 and named[0]:
                arrays = {key: _to_array(key, tensor) for key, tensor in named[0].items()}
            else:
                arrays = {
                    name: _to_array(name, t)
                    for name, t in zip(self._names(len(tensors)), tensors, strict=True)
                }
        except (AttributeError, LookupError, TypeError, ValueError):
            raise BadRequest(
                'The body must have "inputs": tensors with a dtype, a shape and values'
            ) from None
        return fitting.fit(arrays, self._signature, self._method)

    def _names(self, count: int) -> list[str]:
        names = [field.name for field in self._signature.for_method(self._method).inputs]
        if count not in (1, len(names)):
            raise BadRequest(f"There are {count} inputs, and the model takes {len(names) or 1}")
        return names if count == len(names) else ["inputs[0]"]

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        owns = each_part(fitting.to_arrays(outputs, self._signature, self._method), parts)
        return [json_text.write({"outputs": [*map(_to_tensor, own.values())]}) for _, own in owns]


def _field(tensor: dict[str, Any], name: str) -> Any:
    return tensor.get(name) or tensor.get(name.replace("Val", "_val"))


def _to_array(name: str, tensor: dict[str, Any]) -> Array:
    kind = tensor["dtype"]
    dtype, field = _TYPES[dict(enumerate(_TYPES, 1)).get(kind, kind)]
    if raw := _field(tensor, "tensorVal"):
        flat = codec.from_bytes(base64.b64decode(raw), dtype, name)
    else:
        values = _field(tensor, field) or [
            {"b64": each} for each in _field(tensor, "bytesVal") or ()
        ]
        try:
            flat = codec.from_json(values, dtype)
        except BadValue as bad:
            raise BadRequest(f"{name}: {bad.problem}") from None
    shape = msgspec.convert(tensor.get("shape", []), list[int], strict=False)
    return codec.reshape(flat, shape, name)


def _to_tensor(array: Array) -> dict[str, Any]:
    kind, flat = _NAMES[array.dtype.name], array.reshape(-1)
    field = _TYPES[kind][1]
    values: Any = flat.astype(str) if "INT64" in kind else flat  # Google's JSON quotes those.
    if kind == "STRING" and dict in map(type, values := [bytes_to_json(each) for each in flat]):
        field, values = "bytesVal", [base64.b64encode(each).decode() for each in flat]
    return {"dtype": kind, "shape": [str(size) for size in array.shape], field: values}
