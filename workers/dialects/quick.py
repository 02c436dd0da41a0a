"""The quick way to read a body whose instances are flat rows.

It never explains a fault. Whatever it does not accept is read again by the general path.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from workers.columns import Columns
from workers.dialects import arrays
from workers.dialects.instances import MAX_INSTANCES
from workers.dialects.values import integer_range, may_be_missing
from workers.signature import Field, Signature
from workers.tensors import NUMBERS, Rows, Tensors, to_matrix


class Matrix(NamedTuple):
    name: str
    dtype: str
    width: int


def matrix_of(signature: Signature) -> Matrix | None:
    """The model's input, if that is one row of floats for each instance."""
    fields = signature.inputs
    if signature.layout == "columns":
        return Matrix(NUMBERS, NUMBERS, len(fields)) if signature.takes_only_numbers else None
    match fields:
        case [Field(name, "float32" | "float64" as dtype, (int(width),))]:
            in_rows = signature.independent_rows or not signature.signature_defs
            return Matrix(name, dtype, width) if in_rows else None
    return None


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
    def __init__(
        self,
        signature: Signature,
        lists: Sequence[str],
        others: Sequence[Any],
        strict: bool = False,
    ) -> None:
        """A body's rows are under one of `lists`. Its `others` are as `msgspec.defstruct` takes."""
        fields, self._matrix = signature.inputs, matrix_of(signature)
        in_columns = signature.layout == "columns"
        self._columns = Columns(fields)
        self._named = in_columns and signature.named and all(map(is_plain_key, signature.names))
        self._takes_arrays = bool(self._matrix) or (
            signature.layout == "tensors" and all(field.dtype != "any" for field in fields)
        )
        self._matrix_keys = lists if in_columns else ()  # No cell of a table may be an array.
        self._decode: Any = None
        if in_columns and not any(field.dtype.startswith("datetime") for field in fields):
            row = self._row_type(fields)
        elif self._matrix:
            row = tuple[(float if strict else float | None,) * self._matrix.width]  # type: ignore[misc]
        else:
            return
        rows = Annotated[list[row], msgspec.Meta(min_length=1, max_length=MAX_INSTANCES)]  # type: ignore[valid-type]
        self._decode = msgspec.json.Decoder(
            _struct([*((n, rows, None) for n in lists), *others])
        ).decode

    def _row_type(self, fields: Sequence[Field]) -> Any:
        types = tuple(map(_value_type, fields))
        row: Any = tuple[types]  # type: ignore[valid-type]
        if not self._named:
            return row
        slots: Any = [
            (f"c{at}", kind, None) if field.unused else (f"c{at}", kind)
            for at, (field, kind) in enumerate(zip(fields, types, strict=True))
        ]
        names = {f"c{at}": field.name for at, field in enumerate(fields)}
        return row | _struct(slots, rename=names, kw_only=True)

    def read(self, body: bytes) -> Any:
        """A struct whose rows are lists, a dict whose rows are arrays, or None."""
        if len(body) >= arrays.LONG_BYTES and self._takes_arrays:
            objects = self._named and body.find(b"{", 1, 128) >= 0  # Most likely.
            parsed = None if objects else arrays.parse(body)
            if type(parsed) is dict and list not in map(type, map(parsed.get, self._matrix_keys)):
                return parsed
        try:
            return self._decode and self._decode(body)
        except (RecursionError, ValueError):
            return None

    def stack(self, rows: Rows) -> Tensors:
        if self._named:
            rows = [row if type(row) is tuple else astuple(row) for row in rows]
        if self._matrix is None:
            return self._columns.from_rows(rows)
        return {self._matrix.name: to_matrix(rows).astype(self._matrix.dtype, copy=False)}


def is_plain_key(name: str) -> bool:
    """msgspec takes no key that JSON would have to escape."""
    return name.isprintable() and not {*'"\\'} & {*name}


def _struct(fields: Any, **options: Any) -> Any:
    return msgspec.defstruct("Quick", fields, forbid_unknown_fields=True, gc=False, **options)
