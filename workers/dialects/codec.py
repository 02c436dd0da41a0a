"""The tensor codec: an array to and from nested JSON, flat JSON and raw bytes, for any dialect."""

import math
import struct
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.dialects.values import bytes_to_json, to_array
from workers.errors import BadRequest
from workers.signature import Field
from workers.tensors import Array, of_objects

MAX_RANK = 30
"""NumPy 1 has room for 32 axes, and a reader may add one for rows."""

MAX_EMPTY_ROWS = 1_000_000
_LENGTH = struct.Struct("<I")


class WireType(NamedTuple):
    open_inference: str
    tensorflow: str
    proto_field: str
    """Of a TensorProto."""


WIRE_TYPES = {
    "bool": WireType("BOOL", "DT_BOOL", "bool_val"),
    "bytes": WireType("BYTES", "DT_STRING", "string_val"),
    "float16": WireType("FP16", "DT_HALF", "half_val"),
    "float32": WireType("FP32", "DT_FLOAT", "float_val"),
    "float64": WireType("FP64", "DT_DOUBLE", "double_val"),
    "int8": WireType("INT8", "DT_INT8", "int_val"),
    "int16": WireType("INT16", "DT_INT16", "int_val"),
    "int32": WireType("INT32", "DT_INT32", "int_val"),
    "int64": WireType("INT64", "DT_INT64", "int64_val"),
    "uint8": WireType("UINT8", "DT_UINT8", "int_val"),
    "uint16": WireType("UINT16", "DT_UINT16", "int_val"),
    "uint32": WireType("UINT32", "DT_UINT32", "uint32_val"),
    "uint64": WireType("UINT64", "DT_UINT64", "uint64_val"),
}
BY_OPEN_INFERENCE = {wire.open_inference: name for name, wire in WIRE_TYPES.items()}
_BY_DTYPE = {np.dtype(name): wire for name, wire in WIRE_TYPES.items() if name != "bytes"}


def wire_type(dtype: str | np.dtype[Any]) -> WireType:
    """Whatever is not a number travels as bytes."""
    known: Any = WIRE_TYPES if isinstance(dtype, str) else _BY_DTYPE
    found: WireType = known.get(dtype) or WIRE_TYPES["bytes"]
    return found


def from_json(value: Any, dtype: str, strict: bool = False) -> Array:
    """A value or nested lists, in the shape that they have. Raises BadValue."""
    array = to_array([value], Field("", dtype, free_shape(value)), strict)
    return array.reshape(array.shape[1:])


def free_shape(value: Any) -> tuple[None, ...]:
    """A free size for each axis, as the first elements show them."""
    rank = 0
    while type(value) is list:
        rank, value = rank + 1, value[0] if value else None
    check_rank(rank := rank + getattr(value, "ndim", 0))
    return (None,) * rank


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise BadRequest(f"A tensor is nested too deeply: it may have up to {MAX_RANK} axes")


def reshape(flat: Array, shape: Sequence[int], name: str) -> Array:
    check_rank(len(shape))
    if min(shape, default=0) < 0 or math.prod(shape) != flat.size:
        shown = str([*shape[:8]])[:200]
        raise BadRequest(f"{name[:80]!r} has {flat.size:,} values, and the shape {shown}")
    if math.prod(filter(None, shape)) > max(flat.size, MAX_EMPTY_ROWS):
        raise BadRequest(f"{name[:80]!r} is empty, and has over {MAX_EMPTY_ROWS:,} rows of nothing")
    return flat.reshape(shape)


def from_bytes(content: bytes | memoryview, dtype: str, name: str) -> Array:
    """Flat. Numbers are little-endian, and each string follows its length."""
    try:
        if dtype == "bytes":
            return of_objects(_strings_in(content))
        if dtype == "bool":
            flags: Array = np.frombuffer(content, np.uint8) != 0
            return flags
        flat = np.frombuffer(content, np.dtype(dtype).newbyteorder("<"))
    except (ValueError, struct.error):
        raise BadRequest(f"The bytes of {name[:80]!r} end inside a value") from None
    return flat if flat.flags.aligned else flat.copy()


def _strings_in(content: bytes | memoryview) -> list[bytes]:
    strings, end = [], 0
    while end < len(content):
        start = end + _LENGTH.size
        if (end := start + _LENGTH.unpack_from(content, end)[0]) > len(content):
            raise ValueError
        strings.append(bytes(content[start:end]))
    return strings


def to_bytes(array: Array) -> bytes:
    if not array.dtype.hasobject:
        return (array if sys.byteorder == "little" else array.byteswap()).tobytes()
    return b"".join(_LENGTH.pack(len(string)) + string for string in array.flat)


def to_text(name: str, array: Array) -> Array:
    """An array of bytes for JSON. TensorFlow's users end the name of a binary one in `_bytes`."""
    spelled = [bytes_to_json(string, name.endswith("_bytes")) for string in array.flat]
    return of_objects(spelled).reshape(array.shape)
