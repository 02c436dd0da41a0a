"""Finds the row, and if it can the column, that made a model raise. Libraries name neither."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workers.columns import Columns
from workers.signature import Field, Signature
from workers.tensors import Tensors, count_rows, plain_value, take_rows

MAX_SUSPECTS = 32
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Culprit(NamedTuple):
    error: Exception
    row: int
    column: int | None = None


def find_culprit(
    run: Callable[[Tensors], object], inputs: Tensors, signature: Signature
) -> Culprit | None:
    """Bisect rows that are independent and have failed together. It costs about one more run."""

    def error_of(rows: Tensors) -> Exception | None:
        try:
            run(rows)
        except Exception as error:
            return error
        return None

    start, stop = 0, count_rows(inputs)
    while stop - start > 1:
        middle = (start + stop) // 2
        in_first_half = error_of(take_rows(inputs, start, middle))
        start, stop = (start, middle) if in_first_half else (middle, stop)
    row = take_rows(inputs, start, stop)
    if not (error := error_of(row)):
        return None
    if signature.layout == "columns" and (found := _find_column(error_of, row, signature)):
        return Culprit(found[0], start, found[1])
    return Culprit(error, start)


def _find_column(
    error_of: Callable[[Tensors], Exception | None], row: Tensors, signature: Signature
) -> tuple[Exception, int] | None:
    """Replace a row's odd values with plain ones, and put them back singly until it fails again."""
    fields, columns = signature.inputs, Columns(signature.inputs)
    cells = columns.to_cells(row)
    suspects = [at for at, field in enumerate(fields) if _is_odd(cells[0, at], field)]
    tame = cells.copy()
    for at in suspects:
        tame[0, at] = plain_value(fields[at], 1.0)
    if suspects and not error_of(columns.from_cells(tame)):
        for at in suspects[:MAX_SUSPECTS]:
            trial = tame.copy()
            trial[0, at] = cells[0, at]
            if own_error := error_of(columns.from_cells(trial)):
                return own_error, at
    return None


def _is_odd(value: Any, field: Field) -> bool:
    if field.categories:
        return value not in field.categories
    return value is None or (isinstance(value, float) and not abs(value) <= _FLOAT32_MAX)
