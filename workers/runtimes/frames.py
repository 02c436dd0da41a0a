"""Tensors to what a library takes: a matrix, or a DataFrame whose dtypes never vary."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from workers.columns import UNSEEN, Columns, codes_of, to_codes
from workers.signature import Field
from workers.tensors import NUMBERS, Array, Tensors


class Frames:
    def __init__(
        self,
        fields: Sequence[Field],
        names: Sequence[Any] | None,
        none_is_missing: Collection[int] = (),
        boxed: Collection[int] = (),
        refuse_unseen: bool = False,
    ) -> None:
        """With no names it makes matrices. Missing text is NaN, but for `none_is_missing`.

        The `boxed` columns hold Python objects, whatever their dtype.
        """
        self._columns = Columns(fields)
        self._names = None if names is None else list(names)
        self._none_is_missing = none_is_missing
        self._boxed = boxed = {at for at in boxed if _can_be_boxed(fields[at])}
        self._refuse_unseen = refuse_unseen
        self._codes = {
            at: codes_of(f.categories or ()) for at, f in enumerate(fields) if f.categorical
        }
        self._one_dtype = len({f.dtype for f in fields}) == 1 and not (
            self._columns.objects or boxed
        )
        if names is not None:
            import pandas

            self._pandas = pandas
            self._index = pandas.Index(self._names)
            self._groups = _groups(fields, boxed)
            grouped = np.array([at for group in self._groups for at in group])
            self._order = np.argsort(grouped) if (np.diff(grouped) < 0).any() else None

    def build(self, inputs: Tensors) -> Any:
        fields = self._columns.fields
        if self._one_dtype:  # A copy, since a step with `copy=False` writes into what it is given.
            rows = inputs[NUMBERS].astype(fields[0].dtype)
            return (
                rows
                if self._names is None
                else self._pandas.DataFrame(rows, None, self._index, copy=False)
            )
        columns = [self._column(*pair) for pair in enumerate(self._columns.each(inputs))]
        columns = [c.astype(object) if at in self._boxed else c for at, c in enumerate(columns)]
        if self._names is None:
            numeric = all(column.dtype.kind in "biuf" for column in columns)
            return np.column_stack([c if numeric else c.astype(object) for c in columns])
        # A block for each dtype: pandas is slow to make, and then to slice, one for each column.
        blocks = [self._block(group[0], [columns[at] for at in group]) for group in self._groups]
        frame = self._pandas.concat(blocks, axis=1, ignore_index=True)
        if self._order is not None:
            frame = frame.take(self._order, axis=1)
        frame.columns = self._index
        return frame

    def _column(self, at: int, values: Array) -> Array:
        field = self._columns.fields[at]
        if field.unused:
            return np.full(len(values), np.nan)
        if field.categorical:
            codes = np.array(to_codes(values.tolist(), self._codes[at]))
            if self._refuse_unseen and len(unseen := values[codes == UNSEEN]):
                raise ValueError(f"{unseen[0]!r} is not a category that the model was trained on")
            return np.where(codes == UNSEEN, np.nan, codes)
        if field.dtype in ("string", "any"):
            values = values.copy()
            if at not in self._none_is_missing:
                values[np.equal(values, np.array(None))] = np.nan
            return values
        return values.astype(
            "datetime64[ns]" if field.dtype.startswith("datetime") else field.dtype
        )

    def _block(self, first: int, columns: list[Array]) -> Any:
        pandas, field, values = self._pandas, self._columns.fields[first], columns[0]
        if field.categorical:
            codes = np.nan_to_num(values, nan=-1).astype(np.int32)
            return pandas.Series(pandas.Categorical.from_codes(codes, list(field.categories or ())))
        if field.dtype == "datetime_utc":
            return pandas.Series(pandas.DatetimeIndex(values, tz="UTC"))
        if field.dtype == "any" and not (field.unused or first in self._boxed):
            return pandas.Series(values.tolist())  # As its owner would get from the same JSON.
        # Left to itself, pandas would choose a text column's dtype by the batch's values.
        return pandas.DataFrame(np.array(columns).T, dtype=values.dtype, copy=False)


def _groups(fields: Sequence[Field], boxed: Collection[int]) -> list[list[int]]:
    """The columns that can share a block."""
    groups: dict[object, list[int]] = {}
    for at, field in enumerate(fields):
        alone = field.categorical or field.dtype in ("any", "datetime_utc")
        kind = (
            "object" if at in boxed else "unused" if field.unused else at if alone else field.dtype
        )
        groups.setdefault(kind, []).append(at)
    return list(groups.values())


def _can_be_boxed(field: Field) -> bool:
    return not (field.categorical or field.dtype.startswith("datetime"))
