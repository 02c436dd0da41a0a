"""Parsed JSON values to typed arrays. Types come from the signature, never from the values."""

import base64
import math
import re
import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from workers.signature import Field
from workers.tensors import Array, fits, of_objects

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_DECIMAL = re.compile(r"-?[0-9]{1,20}")

Convert = Callable[[Any], Any]
"""Returns the value that the model gets, or raises ValueError with what was expected."""


class BadValue(Exception):
    """A value that does not fit, and the indexes that lead to it."""

    def __init__(self, index: int, shape: Sequence[int], problem: str) -> None:
        self.path = [int(step) for step in np.unravel_index(index, shape)]
        self.problem = problem


def describe(value: Any) -> str:
    """A short, safe spelling of a caller's value, for messages."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case list() | np.ndarray():
            return "a list"
        case dict():
            return "an object"
        case str():
            return f"the text {reprlib.repr(value)}"
        case _:
            return reprlib.repr(value)


def to_array(values: list[Any] | Array, field: Field, strict: bool = False) -> Array:
    """An array of the field's shape for each value. A free size is set by the first value.

    If it is strict, a value must be of its own JSON type: neither `3.0` nor `"3"` is an integer.
    """
    if isinstance(values, list) and np.ndarray in (kinds := set(map(type, values))):
        if len(kinds) == len({np.shape(one) for one in values if type(one) is np.ndarray}) == 1:
            values = values[0][None] if len(values) == 1 else np.array(values)
        else:
            values = [one.tolist() if type(one) is np.ndarray else one for one in values]
    if isinstance(values, np.ndarray):
        if fits(values.shape[1:], field.shape) and (cast := _cast(values, field.dtype)) is not None:
            return cast
        values = list(values.tolist())
    shape = [len(values)]
    for wanted in field.shape:
        shape.append(list_size(values, wanted, shape))
        values = list(chain.from_iterable(values))
    if not (field.dtype.startswith("float") and set(map(type, values)) == {float}):
        values = convert_each(values, converter(field.dtype, strict), shape)
    if field.dtype in ("string", "bytes", "any"):
        return of_objects(values).reshape(shape)
    # By way of float64, as a Python caller's numbers would reach the library.
    first = np.float64 if field.dtype.startswith("float") else field.dtype
    return np.array(values, first).astype(field.dtype, copy=False).reshape(shape)


def _cast(array: Array, dtype: str) -> Array | None:
    """None if its values have to be looked at one by one."""
    kind = array.dtype.kind
    if dtype.startswith("float") and kind in "iuf":
        if kind != "f" and array.itemsize == 8:  # Rounded twice, as each would be by itself.
            array = array.astype(np.float64)
        return array.astype(dtype, order="C", copy=False)
    if "int" in dtype and kind in "iu":
        low, high = integer_range(dtype)
        if (
            array.dtype == dtype
            or low <= int(array.min(initial=0)) <= int(array.max(initial=0)) <= high
        ):
            return array.astype(dtype, order="C", copy=False)
    return array if dtype == "bool" and kind == "b" else None


def list_size(values: list[Any], size: int | None, shape: Sequence[int]) -> int:
    if size is None:
        size = len(values[0]) if values and type(values[0]) is list else 0
    if set(map(type, values)) <= {list} and set(map(len, values)) <= {size}:
        return size
    at, value = next((i, v) for i, v in enumerate(values) if type(v) is not list or len(v) != size)
    problem = (
        f"expected {size} values, got {len(value)}"
        if type(value) is list
        else f"expected a list{f' of {size} values' if size else ''}, got {describe(value)}"
    )
    raise BadValue(at, shape, problem)


def convert_each(values: Sequence[Any], convert: Convert, shape: Sequence[int]) -> list[Any]:
    converted: list[Any] = []
    try:
        converted.extend(map(convert, values))
    except ValueError as wanted:  # `extend` keeps what came before.
        problem = f"expected {wanted}, got {describe(values[len(converted)])}"
        raise BadValue(len(converted), shape, problem) from None
    return converted


def converter(dtype: str, strict: bool = False) -> Convert:
    if strict and dtype != "bytes":
        kinds = (float, int) if "float" in dtype else (bool,) if dtype == "bool" else (int,)
        return partial(_exactly, kinds, converter(dtype))
    if dtype.startswith("float"):
        return _number
    if "int" in dtype:
        return partial(_integer, *integer_range(dtype))
    return _CONVERTERS[dtype]


def may_be_missing(field: Field) -> bool:
    """Of a column. One missing value would turn a whole column of integers into floats."""
    return field.categorical or field.unused or not ("int" in field.dtype or field.dtype == "bool")


def column_converter(field: Field) -> Convert:
    convert = converter(field.dtype)
    if field.unused:
        return lambda value: None
    if may_be_missing(field):
        return lambda value: None if value is None or value != value else convert(value)
    return convert


def integer_range(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _exactly(kinds: tuple[type, ...], convert: Convert, value: Any) -> Any:
    if type(value) not in kinds:
        raise ValueError("a value of another JSON type")
    return convert(value)


def _number(value: Any) -> float:
    if type(value) is float:
        return value
    if value is None:
        return math.nan
    try:
        return NON_FINITE[value] if type(value) in (bytes, str) else float(value)
    except (KeyError, TypeError, OverflowError):
        raise ValueError("a number") from None


def _integer(low: int, high: int, value: Any) -> int:
    # Google's clients send every number as a double, and large ids as decimal strings.
    whole = type(value) is float and value.is_integer() and abs(value) < 2**53
    if whole or (type(value) is str and _DECIMAL.fullmatch(value)):
        value = int(value)
    if not isinstance(value, int):
        raise ValueError("an integer")
    if not low <= value <= high:
        raise ValueError(f"an integer from {low} to {high}")
    return int(value)


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def _text(value: Any) -> str:
    if type(value) is not str:
        raise ValueError("text")
    return value


def is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def _bytes(value: Any) -> bytes:
    try:
        if is_base64(value):
            text = "".join(value["b64"].split()).rstrip("=")
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        return value if type(value) is bytes else _text(value).encode()
    except ValueError:
        raise ValueError('text, or {"b64": ...} with sound base64') from None


def _moment(zoned: bool, value: Any) -> datetime:
    """Whether it has an offset must match, since dropping or assuming one moves the hour."""
    wanted = f"an ISO 8601 date or time {'with' if zoned else 'without'} an offset"
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError(wanted) from None
    if (moment.tzinfo is not None) != zoned:
        raise ValueError(wanted)
    if not 1678 <= moment.year <= 2261:  # What pandas can hold in nanoseconds.
        raise ValueError("a date from 1678 to 2261")
    return moment.astimezone(UTC).replace(tzinfo=None) if zoned else moment


_CONVERTERS: dict[str, Convert] = {
    "any": lambda value: value,
    "bool": _boolean,
    "bytes": _bytes,
    "datetime": partial(_moment, False),
    "datetime_utc": partial(_moment, True),
    "string": _text,
}


def bytes_to_json(string: bytes, is_binary: bool = False) -> Any:
    with suppress(UnicodeDecodeError):
        if not is_binary:
            return string.decode()
    return {"b64": base64.b64encode(string).decode()}


def to_json_values(value: Any, spell: Callable[[str], Any] = str) -> Any:
    """Plain values for JSON. Strict JSON has no NaN or infinities, so they become strings."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.ndarray | list | tuple):
        return [to_json_values(item, spell) for item in value]
    if isinstance(value, dict):
        return {key: to_json_values(item, spell) for key, item in value.items()}
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return spell("NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity")
    if isinstance(value, bytes):
        return bytes_to_json(value)
    return value.isoformat() if isinstance(value, date) else value
