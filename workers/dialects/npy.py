"""NumPy's `.npy` files."""

import io
import math
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy_format

from workers.dialects.instances import MAX_INSTANCES, to_tensors
from workers.dialects.values import to_json_values
from workers.errors import BadRequest
from workers.signature import Signature
from workers.tensors import Array, Tensors

_HEADER_READERS = {1: npy_format.read_array_header_1_0, 2: npy_format.read_array_header_2_0}


def read(body: bytes, signature: Signature) -> Tensors:
    return from_array(_array(body), signature)


def from_array(array: Array, signature: Signature) -> Tensors:
    if not (array.ndim and array.size and len(array) <= MAX_INSTANCES):
        raise BadRequest(
            f"The array must hold 1 to {MAX_INSTANCES:,} rows, got shape {array.shape}"
        )
    if array.dtype.kind in "biuf":
        return to_tensors(array, signature)
    instances = array.tolist()
    if array.dtype.names:
        instances = [dict(zip(array.dtype.names, row, strict=True)) for row in instances]
    return to_tensors(to_json_values(instances), signature)


def _array(body: bytes) -> Array:
    """Not `np.load`, which would set aside whatever size the header claims."""
    file = io.BytesIO(body)
    try:
        shape, fortran, dtype = _HEADER_READERS[npy_format.read_magic(file)[0]](file)
        if dtype.hasobject or not dtype.itemsize:
            raise ValueError("it holds Python objects, or nothing")
        if (
            min(shape, default=0) < 0
            or math.prod(shape) * dtype.itemsize != len(body) - file.tell()
        ):
            raise ValueError(f"its data does not fill its shape {shape}")
        flat = np.frombuffer(body, dtype, offset=file.tell())
        return flat.reshape(shape, order="F" if fortran else "C")
    except (KeyError, SyntaxError, TokenError, TypeError, ValueError) as error:
        raise BadRequest(f"The body is not a valid .npy file: {error}") from None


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
