"""Parsed JSON values to typed arrays. Types come from the signature, never from the values."""

import math
import re
import reprlib
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from workers.tensors import Array, of_objects

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_DECIMAL = re.compile(r"-?[0-9]{1,20}")


class BadValue(Exception):
    """A value that does not fit, and the indexes that lead to it."""

    def __init__(self, path: Sequence[int], problem: str) -> None:
        self.path = [int(index) for index in path]
        self.problem = problem


def describe(value: Any) -> str:
    """A short, safe spelling of a caller's value, for messages."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case list():
            return "a list"
        case dict():
            return "an object"
        case str():
            return f"the text {reprlib.repr(value)}"
        case _:
            return reprlib.repr(value)


def to_array(values: list[Any], dtype: str, shape: Sequence[int | None]) -> Array:
    """An array of one `shape` for each value. A free size is set by the first value."""
    found = [len(values)]
    for wanted in shape:
        size = _list_size(values, wanted, found)
        found.append(size)
        values = list(chain.from_iterable(values))
    return _cast(values, dtype, found).reshape(found)


def _list_size(values: list[Any], size: int | None, shape: list[int]) -> int:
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
    raise BadValue(np.unravel_index(at, shape), problem)  # type: ignore[arg-type]


def _cast(values: list[Any], dtype: str, shape: list[int]) -> Array:
    def each(convert: Callable[[Any], Any]) -> list[Any]:
        converted = []
        for value in values:
            try:
                converted.append(convert(value))
            except ValueError as wanted:
                path = np.unravel_index(len(converted), shape)
                raise BadValue(path, f"expected {wanted}, got {describe(value)}") from None  # type: ignore[arg-type]
        return converted

    if dtype == "string":
        return of_objects(each(_text))
    if dtype == "bool":
        return np.array(each(_boolean), dtype)
    if dtype.startswith("float"):
        # By way of float64, as a Python caller's numbers would reach the library.
        return np.array(each(_number), np.float64).astype(dtype, copy=False)
    bounds = np.iinfo(dtype)
    low, high = int(bounds.min), int(bounds.max)
    return np.array(each(lambda value: _integer(value, low, high)), dtype)


def _number(value: Any) -> float:
    if type(value) is float:
        return value
    if value is None:
        return math.nan
    try:
        return NON_FINITE[value] if type(value) is str else float(value)
    except (KeyError, TypeError, OverflowError):
        raise ValueError("a number") from None


def _integer(value: Any, low: int, high: int) -> int:
    # Google's clients send every number as a double, and large ids as decimal strings.
    whole = type(value) is float and value.is_integer() and abs(value) <= 2**53
    if whole or (type(value) is str and _DECIMAL.fullmatch(value)):
        value = int(value)
    if not isinstance(value, int):
        raise ValueError("an integer")
    if not low <= value <= high:
        raise ValueError(f"an integer from {low} to {high}")
    return value


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def _text(value: Any) -> str:
    if type(value) is not str:
        raise ValueError("text")
    return value


def to_json_values(value: Any) -> Any:
    """Plain values for strict JSON, in which NaN and the infinities must be strings."""
    if isinstance(value, np.ndarray | list | tuple):
        return [to_json_values(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json_values(item) for key, item in value.items()}
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
