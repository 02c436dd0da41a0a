"""The quick way to read a body whose instances are equal rows of plain numbers.

It never explains a fault. Whatever it does not accept is read again by the general path.
"""

from typing import Any

import numpy as np
import simdjson

from workers.dialects.instances import MAX_INSTANCES
from workers.tensors import Array

# A parser keeps the memory of the largest body it has read, so large bodies get their own.
_SHARED_PARSER_BYTES = 1 << 20
_shared_parser = simdjson.Parser()

# From about here, NumPy counts a byte faster than `bytes.count` does.
_LONG_BYTES = 4096


def read_matrix(body: bytes, width: int) -> tuple[Array, Any] | None:
    """The instances as float64 rows, and the parameters."""
    parser = _shared_parser if len(body) <= _SHARED_PARSER_BYTES else simdjson.Parser()
    try:
        document: Any = parser.parse(body)
        instances = document["instances"]
        keys, rows = len(document), len(instances)
        parameters = document["parameters"].as_dict() if keys == 2 else None
        numbers = np.frombuffer(instances.as_buffer(of_type="d"))
        # `as_buffer` flattens any nesting, so the shape has to be proved apart: every row is a
        # list of the right length, and the body holds no other list.
        if (
            keys <= 2
            and 0 < rows <= MAX_INSTANCES
            and set(map(len, instances)) == {width}
            and _count_lists(body) == rows + 1
        ):
            return numbers.reshape(rows, width), parameters
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        pass
    return None


def _count_lists(body: bytes) -> int:
    if len(body) < _LONG_BYTES:
        return body.count(b"[")
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")))
