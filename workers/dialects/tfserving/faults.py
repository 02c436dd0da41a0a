"""Says what is wrong with a SavedModel's inputs, in TF Serving's words. It runs only on failure."""

import math
from collections.abc import Mapping
from typing import Any

from workers.dialects.codec import check_rank
from workers.dialects.tfserving.bodies import json_type, malformed, spell
from workers.dialects.values import converter, is_base64
from workers.errors import BadRequest, Unsupported

WITHOUT_JSON = ("float16", "uint16")
"""What TF Serving cannot read or write as JSON, of the types that Roost serves."""

_NAMES = {"bytes": "string", "float16": "half", "float32": "float", "float64": "double"}


def type_name(dtype: str) -> str:
    return _NAMES.get(dtype, dtype)


def is_object(value: Any) -> bool:
    return type(value) is dict and not is_base64(value)


def check_rows(instances: list[Any], dtypes: Mapping[str, str]) -> None:
    objects = is_object(instances[0])
    shapes: dict[str, list[int]] = {}
    if not objects and len(dtypes) > 1:
        raise BadRequest(
            "instances is a plain list, but expecting list of objects as multiple input tensors "
            "required as per tensorinfo_map"
        )
    for row, instance in enumerate(instances):
        if is_object(instance) != objects:
            wanted = "object but got list" if objects else "value/list but got object"
            raise BadRequest(f"Expecting {wanted} at item {row} of input list")
        for name, value in instance.items() if objects else [(next(iter(dtypes)), instance)]:
            try:
                if name not in dtypes:
                    raise BadRequest(f"JSON object: does not have named input: {name[:80]}")
                shape = check_tensor(value, dtypes[name])
                _compare(shapes.setdefault(name, shape), shape)
            except BadRequest as error:
                key = f" key: {name[:80]}" * objects
                code = "UNIMPLEMENTED" if isinstance(error, Unsupported) else "INVALID_ARGUMENT"
                where = f"Failed to process element: {row}{key} of 'instances' list."
                raise BadRequest(f"{where} Error: {code}: {error}") from None
        if objects and instance.keys() != dtypes.keys():
            raise BadRequest(
                f"Failed to process element: {row} of 'instances' list. JSON object: "
                f"{spell(instance)} keys must be equal to: {','.join(sorted(dtypes))}"
            )


def _compare(first: list[int], shape: list[int]) -> None:
    if math.prod(first) != math.prod(shape):
        raise BadRequest(f"Expecting tensor size: {math.prod(first)} but got: {math.prod(shape)}")
    if first != shape:
        raise BadRequest(f"Expecting shape {spell(first)} but got: {spell(shape)}")


def check_tensor(value: Any, dtype: str) -> list[int]:
    """Returns its shape."""
    shape, first = [], value
    while type(first) is list:
        shape.append(len(first))
        first = first[0] if first else None
    check_rank(len(shape))
    _check_level(value, 0, shape, dtype, converter(dtype, strict=True))
    return shape


def _check_level(value: Any, level: int, shape: list[int], dtype: str, convert: Any) -> None:
    if type(value) is list:
        if level >= len(shape):
            raise BadRequest(
                f"Encountered list at unexpected level: {level} expected < {len(shape)}"
            )
        if len(value) != shape[level]:
            raise BadRequest(
                f"Encountered list at unexpected size: {len(value)} at level: {level} "
                f"expected size: {shape[level]}"
            )
        for item in value:
            _check_level(item, level + 1, shape, dtype, convert)
        return
    if level != len(shape):
        place = f"found at incorrect level: {level + 1} in the JSON DOM."
        raise malformed(value, f"{place} Expected at level: {len(shape)}")
    if dtype in WITHOUT_JSON:
        raise Unsupported(f"Conversion of JSON Value: {spell(value)} to type: {type_name(dtype)}")
    try:
        convert(value)
    except ValueError:
        if dtype == "bytes" and is_base64(value):
            raise BadRequest("Unable to base64 decode") from None
        if dtype == "bytes" and type(value) is dict:
            raise malformed(value, "not formatted correctly for base64 data") from None
        problem = f"Type: {json_type(value)} is not of expected type: {type_name(dtype)}"
        raise malformed(value, problem) from None
