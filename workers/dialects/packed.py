"""A table by its columns, as a batch job sends it. No URL leads here.

It stands for the same instances as JSON would, at a fraction of the cost to write and to read.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from workers.dialects import json_text
from workers.dialects.base import Decoded, Dialect, Part, Served
from workers.dialects.fitting import from_instances
from workers.dialects.values import column_converter
from workers.dialects.vertex import method_of, write_predictions
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import Field, Signature, is_number
from workers.tensors import NUMBERS, OBJECTS, Array, Tensors, of_objects


class Coded(msgspec.Struct):
    values: bytes
    """A JSON list, with each once."""
    codes: memoryview
    """For each row, its value's place there, as int32."""


class Packed(msgspec.Struct):
    rows: int
    numbers: memoryview
    """A matrix of float64. A predictor's instances are its rows."""
    objects: list[Coded] = []
    """The other columns of the signature."""
    parameters: bytes = b"null"


class PackedDialect(Dialect):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self._signature = signature
        self._objects = [field for field in signature.inputs if not is_number(field)]

    def decode(self, body: bytes) -> Decoded:
        packed, signature = msgspec.msgpack.decode(body, type=Packed), self._signature
        numbers = np.frombuffer(packed.numbers).copy()  # In the body it is not aligned.
        numbers = numbers.reshape(packed.rows, len(numbers) // packed.rows)
        parameters = json_text.parse(packed.parameters)
        if signature.layout == "body":
            rest = {} if parameters is None else {"parameters": parameters}
            return from_instances(numbers, signature, "", rest)
        inputs = {NUMBERS: numbers}
        if self._objects:
            inputs[OBJECTS] = np.stack(list(map(_column, self._objects, packed.objects)), axis=1)
        return method_of(parameters, signature.default_method, signature), inputs

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        return write_predictions(outputs, parts)


def _column(field: Field, coded: Coded) -> Array:
    try:
        values = list(map(column_converter(field), json_text.parse(coded.values)))
    except ValueError as wanted:
        raise BadRequest(f"{field.name}: expected {wanted}") from None
    return of_objects(values).take(np.frombuffer(coded.codes, np.int32))
