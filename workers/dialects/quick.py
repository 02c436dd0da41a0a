"""Quick ways to read a body whose instances are flat rows.

They never explain a fault. Whatever they do not accept is read again by the general path.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
import simdjson
from msgspec.structs import astuple

from workers.columns import Columns
from workers.dialects.instances import MAX_INSTANCES
from workers.dialects.values import integer_range, may_be_missing
from workers.signature import Field, Signature
from workers.tensors import NUMBERS, Rows, Tensors

LONG_BYTES = 2048
"""From here on, it pays to read numbers straight into an array."""

# A parser keeps the memory of the largest body it has read, so large bodies get their own.
_SHARED_PARSER_BYTES = 1 << 20


def _value_type(field: Field) -> Any:
    """What msgspec may take for a column. It must never take more than the general path does."""
    if field.unused:
        return str | float | bool | None
    if "int" in field.dtype:
        low, high = integer_range(field.dtype)
        kind: Any = Annotated[int, msgspec.Meta(ge=low, le=min(high, 2**63 - 1))]
    else:
        kinds = {"bool": bool, "string": str, "any": str | int | float | bool}
        kind = float if field.dtype.startswith("float") else kinds[field.dtype]
    return kind | None if may_be_missing(field) else kind


class QuickReader:
    def __init__(self, fields: Sequence[Field], named: bool, tensor: Field | None = None) -> None:
        """With a `tensor`, the columns are that one input's."""
        self._columns = Columns(fields)
        self._name = tensor.name if tensor else NUMBERS
        self._dtype = np.dtype(tensor.dtype if tensor else NUMBERS)
        self._parser = simdjson.Parser()
        self._named = named
        types = tuple(map(_value_type, fields))
        row: Any = tuple[types]  # type: ignore[valid-type]
        if named:
            slots: Any = [
                (f"c{at}", kind, None) if field.unused else (f"c{at}", kind)
                for at, (field, kind) in enumerate(zip(fields, types, strict=True))
            ]
            names = {f"c{at}": field.name for at, field in enumerate(fields)}
            row |= _struct(slots, rename=names, kw_only=True)
        count = msgspec.Meta(min_length=1, max_length=MAX_INSTANCES)
        request = _struct([("instances", Annotated[list[row], count]), ("parameters", Any, None)])
        self._decode: Any = msgspec.json.Decoder(request).decode

    @classmethod
    def for_signature(cls, signature: Signature) -> "QuickReader | None":
        fields = signature.inputs
        if signature.layout == "columns":
            dated = any(field.dtype.startswith("datetime") for field in fields)
            # msgspec takes no key that JSON would have to escape.
            plain = all(f.name.isprintable() and not {*'"\\'} & {*f.name} for f in fields)
            return None if dated else cls(fields, signature.named and plain)
        match fields:
            case [Field(shape=(int(width),)) as tensor] if tensor.dtype.startswith("float"):
                return cls([Field("", NUMBERS)] * width, False, tensor)
        return None

    def read(self, body: bytes) -> tuple[Rows | Tensors, Any] | None:
        """The instances and the parameters. A few rows stay a list, to be stacked with others'."""
        if len(body) >= LONG_BYTES and not self._columns.objects and (found := self._matrix(body)):
            return found
        try:
            request = self._decode(body)
        except (RecursionError, ValueError):
            return None
        return request.instances, request.parameters

    def stack(self, rows: Rows) -> Tensors:
        if self._named:
            rows = [row if type(row) is tuple else astuple(row) for row in rows]
        if self._columns.objects:
            return self._columns.from_rows(rows)
        return {self._name: np.array(rows, self._dtype)}

    def _matrix(self, body: bytes) -> tuple[Tensors, Any] | None:
        if self._named and body.find(b"[{", 0, 128) >= 0:
            return None  # Most likely objects, which would be parsed for nothing.
        parser = self._parser if len(body) <= _SHARED_PARSER_BYTES else simdjson.Parser()
        width = len(self._columns.numbers)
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
                and set(map(len, instances)) == {width}
                and np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")) == rows + 1
            ):
                matrix = numbers.reshape(rows, width).astype(self._dtype, copy=False)
                return {self._name: matrix}, parameters
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            pass
        return None


def _struct(fields: Any, **options: Any) -> Any:
    return msgspec.defstruct("Quick", fields, forbid_unknown_fields=True, gc=False, **options)
