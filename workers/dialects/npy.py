"""NumPy's `.npy` files."""

import io
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from workers.dialects.instances import MAX_INSTANCES, to_tensors
from workers.dialects.values import to_json_values
from workers.errors import BadRequest
from workers.signature import Signature
from workers.tensors import Array, Tensors

MAX_HEADER_BYTES = 10_000
"""As NumPy has it."""

_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
}


def read(body: bytes, signature: Signature) -> Tensors:
    return from_array(_array(body), signature)


def from_array(array: Array, signature: Signature) -> Tensors:
    if not (array.ndim and array.size and len(array) <= MAX_INSTANCES):
        raise BadRequest(
            f"The array must hold 1 to {MAX_INSTANCES:,} rows, got shape {array.shape}"
        )
    if array.dtype.kind in "biuf":
        return to_tensors(array, signature)
    try:
        instances = array.tolist()
    except (SystemError, ValueError):  # NumPy raises the first for a code point past Unicode's.
        raise BadRequest("The array's text is not Unicode") from None
    if array.dtype.names:
        instances = [dict(zip(array.dtype.names, row, strict=True)) for row in instances]
    return to_tensors(to_json_values(instances), signature)


def _array(body: bytes) -> Array:
    """Not `np.load`, which would set aside whatever size the header claims."""
    size_end = 10 if body[6:7] == b"\1" else 12  # By its version.
    size = min(int.from_bytes(body[8:size_end], "little"), MAX_HEADER_BYTES)
    try:
        shape, fortran, dtype = _header(body[: (start := size_end + size)])
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(body) - start:
            raise ValueError(f"its data does not fill its shape {shape}")
        flat = np.frombuffer(body, dtype, offset=start)
        return flat.reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # The header is Python source, whose parser fails in many ways.
        raise BadRequest(f"The body is not a valid .npy file: {str(error)[:300]}") from None


@lru_cache(maxsize=64)
def _header(opening: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """To parse one takes longer than a model does, and a client sends the same few."""
    file = io.BytesIO(opening)
    shape, fortran, dtype = _HEADER_READERS[npy_format.read_magic(file)](file, MAX_HEADER_BYTES)
    if dtype.hasobject or _is_hollow(dtype):
        raise ValueError("it holds Python objects, or values of no size")
    return shape, fortran, dtype


def _is_hollow(dtype: np.dtype[Any]) -> bool:
    """A field of no size can have a billion empty lists in each row."""
    return not dtype.itemsize or any(
        _is_hollow(dtype.base[name]) for name in dtype.base.names or ()
    )


def write(outputs: Tensors) -> bytes:
    """Several outputs become the fields of a structured array."""
    arrays = {k: np.array(v.tolist()) if v.dtype == object else v for k, v in outputs.items()}
    if any(array.dtype == object for array in arrays.values()):
        raise BadRequest("These predictions are not an array: ask for JSON")
    (array, *others), file = arrays.values(), io.BytesIO()
    if others:
        array = np.empty(len(array), [(k, v.dtype, v.shape[1:]) for k, v in arrays.items()])
        for name, values in arrays.items():
            array[name] = values
    np.save(file, array, allow_pickle=False)
    return file.getvalue()
