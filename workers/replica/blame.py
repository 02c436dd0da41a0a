"""Finds the row, and if it can the column, that made a model raise. Libraries name neither."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workers.tensors import NUMBERS, Tensors, count_rows, take_rows

MAX_SUSPECTS = 8


class Culprit(NamedTuple):
    row: int
    column: int | None = None


def find_culprit(run: Callable[[Tensors], object], inputs: Tensors) -> Culprit | None:
    """Bisect rows that are independent and have failed together. It costs about one more run."""

    def fails(rows: Tensors) -> bool:
        try:
            run(rows)
        except Exception:
            return True
        return False

    start, stop = 0, count_rows(inputs)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if fails(take_rows(inputs, start, middle)) else (middle, stop)
    row = take_rows(inputs, start, stop)
    if not fails(row):
        return None
    if row.keys() != {NUMBERS}:
        return Culprit(start)

    values = row[NUMBERS]
    odd = ~(np.abs(values) <= np.finfo(np.float32).max)
    tame = np.where(odd, 1.0, values)
    if odd.any() and not fails({NUMBERS: tame}):
        for column in np.flatnonzero(odd)[:MAX_SUSPECTS]:
            trial = tame.copy()
            trial[0, column] = values[0, column]
            if fails({NUMBERS: trial}):
                return Culprit(start, int(column))
    return Culprit(start)
