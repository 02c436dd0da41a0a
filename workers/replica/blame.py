"""Finds the row, and if it can the column, that made a model raise. Libraries name neither."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workers.tensors import NUMBERS, Tensors, count_rows, take_rows

MAX_SUSPECTS = 8


class Culprit(NamedTuple):
    error: Exception
    row: int
    column: int | None = None


def find_culprit(run: Callable[[Tensors], object], inputs: Tensors) -> Culprit | None:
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
    if row.keys() != {NUMBERS}:
        return Culprit(error, start)

    values = row[NUMBERS]
    odd = ~(np.abs(values) <= np.finfo(np.float32).max)
    tame = np.where(odd, 1.0, values)
    if odd.any() and not error_of({NUMBERS: tame}):
        for column in np.flatnonzero(odd)[:MAX_SUSPECTS]:
            trial = tame.copy()
            trial[0, column] = values[0, column]
            if own_error := error_of({NUMBERS: trial}):
                return Culprit(own_error, start, int(column))
    return Culprit(error, start)
