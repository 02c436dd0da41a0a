"""Between JSON and protobuf's `Value`, which takes json_format ten times as long as a model does.

On the wire, rows of numbers are a pattern that repeats every eleven bytes, so they are read and
written by that. Anything else goes value by value.
"""

import json
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import orjson
from google.protobuf import struct_pb2

from roost.gateway.grpc.messages import parse

_NUMBER = b"\x0a\x09\x11"
"""An element of a list, nine bytes long, which is a number. Its eight bytes follow."""

_STRIDE = len(_NUMBER) + 8
MAX_PATTERN_WIDTH = 200_000


def to_json(values: Sequence[bytes]) -> bytes:
    """A JSON list, from serialised values."""
    if (rows := _rows_of_numbers(values)) is not None and b"null" not in (
        text := orjson.dumps(rows)
    ):
        return text
    return json.dumps([plain(parse(struct_pb2.Value, value)) for value in values]).encode()


def plain(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case "list_value":
            return [plain(item) for item in value.list_value.values]
        case "struct_value":
            return {key: plain(item) for key, item in value.struct_value.fields.items()}
        case "null_value" | None:
            return None
        case kind:
            return getattr(value, kind)


def _rows_of_numbers(values: Sequence[bytes]) -> list[tuple[float, ...]] | None:
    if not values or not 0 < (width := len(values[0]) // _STRIDE) <= MAX_PATTERN_WIDTH:
        return None
    _, layout, mask, marks = _pattern(width)
    for value in values:
        if len(value) != layout.size or int.from_bytes(value) & mask != marks:
            return None
    return list(map(layout.unpack, values))


class _Pattern(NamedTuple):
    """Of a list of so many numbers."""

    opening: bytes
    """What comes before its first element."""
    layout: struct.Struct
    mask: int
    """It covers the bytes that are not the numbers' own, which must be `marks`."""
    marks: int


@lru_cache(maxsize=32)
def _pattern(width: int) -> _Pattern:
    opening = (zeros := _serialised([0.0] * width))[: -width * _STRIDE]
    mask = b"\xff" * len(opening) + (b"\xff" * len(_NUMBER) + bytes(8)) * width
    layout = struct.Struct(f"<{len(opening)}x" + f"{len(_NUMBER)}xd" * width)
    return _Pattern(opening, layout, int.from_bytes(mask), int.from_bytes(zeros))


def from_json(values: list[Any]) -> list[bytes]:
    """Each serialised."""
    kinds = set(map(type, values))
    if kinds <= {float, int}:
        return list(map(struct.Struct("<cd").pack, [_NUMBER[2:]] * len(values), values))
    if kinds == {list} and len(widths := set(map(len, values))) == 1 and (width := widths.pop()):
        cells = list(chain.from_iterable(values))
        if width <= MAX_PATTERN_WIDTH and set(map(type, cells)) <= {float, int}:
            packed = b"".join(map(struct.Struct("<3sd").pack, [_NUMBER] * len(cells), cells))
            opening, size = _pattern(width).opening, width * _STRIDE
            return [opening + packed[start : start + size] for start in range(0, len(packed), size)]
    if kinds == {str}:  # Labels, of which there are few.
        return list(map({text: _serialised(text) for text in set(values)}.__getitem__, values))
    return list(map(_serialised, values))


def _serialised(value: Any) -> bytes:
    holder = struct_pb2.ListValue()
    holder.append(value)
    return holder.values[0].SerializeToString()
