"""Where each column of a signature sits in its tensors."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from workers.signature import Field, is_number
from workers.tensors import NUMBERS, OBJECTS, Array, Rows, Tensors

UNSEEN = -1.0


def codes_of(categories: Sequence[Any]) -> dict[Any, float]:
    return {None: np.nan} | {value: float(code) for code, value in enumerate(categories)}


def to_codes(values: list[Any], codes: dict[Any, float]) -> list[float]:
    """NaN for a missing value, and UNSEEN for one that is no category."""
    try:
        return list(map(codes.get, values, repeat(UNSEEN)))
    except TypeError:
        raise ValueError("A list or an object is not a category") from None


class Columns:
    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.numbers = [at for at, field in enumerate(fields) if is_number(field)]
        self.objects = [at for at, field in enumerate(fields) if not is_number(field)]

    def from_rows(self, rows: Rows) -> Tensors:
        """From rows whose values already fit their columns."""
        if not self.objects:
            return {NUMBERS: np.array(rows, np.float64)}
        cells = np.fromiter(chain.from_iterable(rows), object, len(rows) * len(self.fields))
        return self.from_cells(cells.reshape(len(rows), -1))

    def from_cells(self, cells: Array) -> Tensors:
        tensors = {NUMBERS: cells.take(self.numbers, axis=1).astype(np.float64)}
        return tensors | {OBJECTS: cells.take(self.objects, axis=1)} if self.objects else tensors

    def to_cells(self, tensors: Tensors) -> Array:
        """One matrix of Python values, in the signature's order."""
        cells = np.empty((len(tensors[NUMBERS]), len(self.fields)), object)
        cells[:, self.numbers] = tensors[NUMBERS]
        if self.objects:
            cells[:, self.objects] = tensors[OBJECTS]
        return cells

    def each(self, tensors: Tensors) -> list[Array]:
        found = dict(zip(self.numbers, tensors[NUMBERS].T, strict=True))
        if self.objects:
            found |= zip(self.objects, tensors[OBJECTS].T, strict=True)
        return [found[at] for at in range(len(self.fields))]
