"""A nest has the shape of an input, with a number wherever the input has a value."""

from collections.abc import Iterator
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from workers.dialects.values import describe
from workers.tensors import Array

Nest: TypeAlias = int | Array | list["Nest"] | dict[str, "Nest"]
Path = tuple[str | int, ...]


def flatten(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The plain values inside a JSON value, each with the way to it.

    Keys are taken in sorted order, since Google's clients send them in any.
    """
    if isinstance(value, dict | list):
        for key in sorted(value) if isinstance(value, dict) else range(len(value)):
            yield from flatten(value[key], (*path, key))
    else:
        yield path, value


def nest_of(value: Any) -> Nest:
    """Numbers the plain values of a JSON value, in the order of `flatten`."""
    numbers = count()

    def number(part: Any) -> Nest:
        if isinstance(part, dict):
            return dict.fromkeys(part, 0) | {key: number(part[key]) for key in sorted(part)}
        return [number(item) for item in part] if isinstance(part, list) else next(numbers)

    return number(value)


def numbers_in(nest: Nest) -> Array:
    if isinstance(nest, dict | list):
        return np.array([number for _, number in flatten(nest)], np.intp)
    return np.ravel(nest)


def fill(nest: Nest, values: Any) -> Any:
    """The nest, with the value that each number indexes."""
    if type(nest) is dict:
        return {key: fill(item, values) for key, item in nest.items()}
    if type(nest) is list:
        return [fill(item, values) for item in nest]
    return values[nest]


def fill_each(nest: Nest, rows: Array) -> list[Any]:
    """As `fill` for each row, but a column at a time, with no Python for each value."""
    if not isinstance(nest, dict | list):
        return list(rows[:, nest])
    items = list(nest.values()) if isinstance(nest, dict) else nest
    if all(type(item) is int for item in items):
        each = rows.take(np.array(items, np.intp), axis=1).tolist()
    else:
        each = list(map(list, zip(*(fill_each(item, rows) for item in items), strict=True)))
    return each if isinstance(nest, list) else [dict(zip(nest, one, strict=True)) for one in each]


def align(nest: Nest, value: Any) -> Iterator[tuple[int, Any]]:
    """Each number with its part of a value of the same shape. A plain value stands for many."""
    if isinstance(nest, np.ndarray):
        nest = nest.tolist()
    if not isinstance(nest, dict | list):
        yield int(nest), value
    elif not isinstance(value, dict | list):
        yield from ((number, value) for number in numbers_in(nest).tolist())
    elif isinstance(nest, list):
        if not isinstance(value, list) or len(value) != len(nest):
            found = len(value) if isinstance(value, list) else describe(value)
            raise ValueError(f"a list of {len(nest)} values, got {found}")
        for pair in zip(nest, value, strict=True):
            yield from align(*pair)
    elif isinstance(value, dict) and value.keys() == nest.keys():
        for key, item in nest.items():
            yield from align(item, value[key])
    else:
        raise ValueError("an object with the keys of the instance")
