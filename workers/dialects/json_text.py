"""Reading lenient JSON, and writing JSON that is strict unless a dialect needs bare NaN."""

import json
from contextlib import suppress
from datetime import date
from typing import Any

import msgspec
import numpy as np
import orjson

from workers.dialects.values import to_json_values
from workers.errors import BadRequest

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


def parse(body: bytes) -> Any:
    with suppress(RecursionError, ValueError):
        return msgspec.json.decode(body)  # Unlike orjson, it keeps integers of any size exact.
    try:
        return json.loads(body)  # Slower, but takes the bare NaN that Python clients send.
    except RecursionError:
        raise BadRequest("The body is nested too deeply") from None
    except ValueError as error:
        raise BadRequest(f"The body is not valid JSON: {error}") from None


def write(value: Any, bare_nan: bool = False) -> bytes:
    text = orjson.dumps(value, _unwrap, _OPTIONS)
    if text.find(b"null") >= 0:  # That is how orjson spells NaN and the infinities.
        return orjson.dumps(
            to_json_values(value, orjson.Fragment if bare_nan else str), _unwrap, _OPTIONS
        )
    return text


def write_each(key: bytes, rows: Any, counts: list[int], bare_nan: bool = False) -> list[bytes]:
    """An object for each count, with that many of the rows under its one key."""
    if len(counts) == len(rows) > 1 and _is_table(rows):
        # To write them all and cut the text takes a third as long as to write each.
        between = b"," if rows.ndim == 1 else b"],["
        opening, closing = b'{"%s":%s' % (key, b"[" * rows.ndim), b"]" * rows.ndim + b"}"
        text = b'{"%s":%s}' % (key, write(rows, bare_nan))
        return text.replace(between, b"%s\n%s" % (closing, opening)).split(b"\n")
    end = 0
    return [
        b'{"%s":%s}' % (key, write(rows[end : (end := end + count)], bare_nan)) for count in counts
    ]


def _is_table(rows: Any) -> bool:
    return type(rows) is np.ndarray and rows.dtype.kind in "biuf" and rows.ndim <= 2


def _unwrap(value: Any) -> Any:
    """What orjson cannot write by itself: arrays of text or objects, strided views, frames."""
    if isinstance(value, bytes | date):
        return to_json_values(value)
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return to_json_values(value.to_dict("records"))
    if (
        isinstance(value, np.ndarray)
        and value.dtype.kind in "biuf"
        and value.ndim
        and not value.flags.c_contiguous
    ):
        return np.ascontiguousarray(value)
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        return value.tolist()  # orjson comes back here for whatever in it is odd.
    return to_json_values(value.tolist())
