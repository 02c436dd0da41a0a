"""A plan runs on one float64 matrix, in which each category is its place in the signature."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workers.columns import UNSEEN, Columns, codes_of, to_codes
from workers.signature import Field
from workers.tensors import NUMBERS, OBJECTS, Array, Tensors, of_objects

UNSEEN_TEXT = "a category that no model has seen"


def is_coded(field: Field) -> bool:
    return field.categories is not None and (field.categorical or field.dtype in ("string", "any"))


def is_numeric(field: Field) -> bool:
    return not field.categorical and (
        field.dtype in (NUMBERS, "float32", "bool") or "int" in field.dtype
    )


class Encoder:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._columns = columns = Columns(fields)
        self._narrow = [n for n, at in enumerate(columns.numbers) if fields[at].dtype == "float32"]
        self._others = [
            (at, codes_of(fields[at].categories or ()) if is_coded(fields[at]) else None, place)
            for place, at in enumerate(columns.objects)
            if is_coded(fields[at]) or is_numeric(fields[at])
        ]

    def encode(self, inputs: Tensors) -> Array:
        numbers = inputs[NUMBERS]
        if self._narrow:
            numbers = numbers.copy()
            numbers[:, self._narrow] = numbers[:, self._narrow].astype(np.float32)
        if not self._columns.objects:
            return numbers
        rows = np.zeros((len(numbers), len(self._columns.fields)))
        rows[:, self._columns.numbers] = numbers
        objects = inputs[OBJECTS].T.tolist()
        for at, codes, place in self._others:
            rows[:, at] = objects[place] if codes is None else to_codes(objects[place], codes)
        return rows

    def decode(self, rows: Array) -> Tensors:
        """Inputs that a caller could send, as near to these rows as their types allow."""
        cells = rows.astype(object)
        for at in self._columns.objects:
            field = self._columns.fields[at]
            cells[:, at] = of_objects([_value(field, number) for number in rows[:, at].tolist()])
        return self._columns.from_cells(cells)


def _value(field: Field, number: float) -> Any:
    if categories := is_coded(field) and field.categories:
        if number == UNSEEN:
            return UNSEEN_TEXT if isinstance(categories[0], str) else -987654321
        return categories[int(number) % len(categories)] if np.isfinite(number) else None
    if not is_numeric(field):
        return None
    whole = round(number) if abs(number) < 2**31 else 0
    return bool(whole % 2) if field.dtype == "bool" else whole
