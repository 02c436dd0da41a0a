"""The form in which rows pass between dialects and runtimes."""

import struct
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from workers.signature import Field, Signature

Array: TypeAlias = np.ndarray[Any, Any]

Tensors: TypeAlias = dict[str, Array]
"""Arrays that all have one entry for each row along their first axis.

A signature of tensors has an array for each input. A signature of columns has two matrices, so
that a row of 2,000 numbers is one array and not 2,000.
"""

Rows: TypeAlias = list[Any]
"""Instances that fit the signature but are not yet arrays. They are stacked a batch at a time."""

NUMBERS = "float64"
"""The name of the matrix of the columns that are floats."""

OBJECTS = "objects"
"""The name of the matrix of all other columns, if there are any. None in it is a missing value."""


WHOLE = sys.maxsize
"""What a `Whole` has for its count of rows, so that no batch has room for it."""


class Whole(dict[str, Array]):
    """Inputs that run alone and as they are, since they or their outputs may not be rows."""

    instances: int | None = None
    """How many answers the caller needs, if it needs one for each instance."""


def as_batch(
    signature: Signature, method: str, inputs: Tensors, instances: int | None = None
) -> Tensors:
    """A SavedModel's rows are known to be independent only in the shapes that it declares."""
    if (definition := signature.signature_defs.get(method)) is None:
        return inputs
    if definition.independent_rows:
        shapes = [(inputs[tensor.name].shape, tensor.shape or ()) for tensor in definition.inputs]
        if all(fits(*pair) and pair[0][0] == shapes[0][0][0] > 0 for pair in shapes):
            return inputs
    whole = Whole(inputs)
    whole.instances = instances
    return whole


def fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(other in (None, size) for size, other in pairs)


class RowCountError(Exception):
    """A model gave more or fewer answers than it was given rows."""


def count_rows(tensors: Tensors) -> int:
    return WHOLE if type(tensors) is Whole else len(next(iter(tensors.values())))


def check_rows(outputs: Tensors, rows: int) -> None:
    """Outputs that do not match the rows one for one must never be dealt out to callers."""
    for name, array in outputs.items():
        if array.shape[:1] != (rows,):
            raise RowCountError(f"output {name!r} has shape {array.shape} for {rows} rows")


def take_rows(tensors: Tensors, start: int, stop: int) -> Tensors:
    return {name: array[start:stop] for name, array in tensors.items()}


def join_rows(parts: Sequence[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def agree(found: Array, expected: Array, tolerance: float) -> bool:
    """Equal shapes and labels, and floats within a share of the largest that is expected."""
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(found, expected))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True))


def to_matrix(rows: Rows) -> Array:
    """Of float64, from rows of one length. None is NaN."""
    width = len(rows[0])
    try:  # In a third of the time that NumPy takes to read them.
        packed = bytearray().join(starmap(_packer(width), rows))
    except struct.error:
        return np.array(rows, np.float64)
    return np.ndarray((len(rows), width), np.float64, packed)


@cache
def _packer(width: int) -> Callable[..., bytes]:
    return struct.Struct(f"{width}d").pack


def of_objects(values: Sequence[Any]) -> Array:
    """One entry for each value, even where NumPy would look inside them for further axes."""
    return np.fromiter(values, dtype=object, count=len(values))


def of_list(answer: Sequence[Any]) -> Array:
    """From a library's list, which has a value for each row or else a matrix for each target."""
    by_target = len(answer) > 0 and getattr(answer[0], "ndim", 0) == 2
    return of_objects(list(zip(*answer, strict=True)) if by_target else answer)


def dtype_name(array: Array) -> str:
    text = array.dtype.kind in "OU" and all(isinstance(value, str) for value in array.flat)
    return "string" if text else "any" if array.dtype == object else array.dtype.name


def plain_value(field: Field, number: float) -> Any:
    """A value that fits the field, and is this number if it can be."""
    if field.categories:
        return field.categories[0]
    if field.dtype.startswith("datetime"):
        return datetime(2020, 1, 1)
    if "int" in field.dtype:
        return int(number)
    return {"string": "word", "bytes": b"", "bool": bool(number)}.get(field.dtype, number)
