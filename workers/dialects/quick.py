"""Quick ways to read a body whose instances are flat rows.

They never explain a fault. Whatever they do not accept is read again by the general path.
"""

from typing import Annotated, Any

import msgspec
import numpy as np
import simdjson

from workers.dialects.instances import MAX_INSTANCES
from workers.signature import Signature
from workers.tensors import NUMBERS, Rows, Tensors

LONG_BYTES = 2048
"""From here on, it pays to read numbers straight into an array."""

# A parser keeps the memory of the largest body it has read, so large bodies get their own.
_SHARED_PARSER_BYTES = 1 << 20


class QuickReader:
    def __init__(self, name: str, dtype: str, width: int) -> None:
        self._name, self._dtype, self._width = name, np.dtype(dtype), width
        self._parser = simdjson.Parser()
        row: Any = tuple[(float | None,) * width]  # type: ignore[misc]
        count = msgspec.Meta(min_length=1, max_length=MAX_INSTANCES)
        fields: Any = [("instances", Annotated[list[row], count]), ("parameters", Any, None)]
        request = msgspec.defstruct("Request", fields, forbid_unknown_fields=True, gc=False)
        self._decode: Any = msgspec.json.Decoder(request).decode

    @classmethod
    def for_signature(cls, signature: Signature) -> "QuickReader | None":
        if signature.layout == "columns":
            return cls(NUMBERS, NUMBERS, len(signature.inputs))
        match signature.inputs:
            case [field] if field.dtype.startswith("float") and len(field.shape) == 1:
                return cls(field.name, field.dtype, width) if (width := field.shape[0]) else None
        return None

    def read(self, body: bytes) -> tuple[Rows | Tensors, Any] | None:
        """The instances and the parameters. A few rows stay a list, to be stacked with others'."""
        if len(body) >= LONG_BYTES and (found := self._read_matrix(body)):
            return found
        try:
            request = self._decode(body)
        except (RecursionError, ValueError):
            return None
        return request.instances, request.parameters

    def stack(self, rows: Rows) -> Tensors:
        return {self._name: np.array(rows, self._dtype)}

    def _read_matrix(self, body: bytes) -> tuple[Tensors, Any] | None:
        parser = self._parser if len(body) <= _SHARED_PARSER_BYTES else simdjson.Parser()
        try:
            document: Any = parser.parse(body)
            instances = document["instances"]
            keys, rows = len(document), len(instances)
            parameters = document["parameters"].as_dict() if keys == 2 else None
            numbers = np.frombuffer(instances.as_buffer(of_type="d"))
            # `as_buffer` flattens any nesting, so the shape has to be proved apart: every row is
            # a list of the right length, and the body holds no other list.
            if (
                keys <= 2
                and 0 < rows <= MAX_INSTANCES
                and set(map(len, instances)) == {self._width}
                and np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")) == rows + 1
            ):
                matrix = numbers.reshape(rows, self._width).astype(self._dtype, copy=False)
                return {self._name: matrix}, parameters
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            pass
        return None
