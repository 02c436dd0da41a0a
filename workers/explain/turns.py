"""Long work is a generator that yields after each turn, so that predictions can run in between."""

import time
from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

from workers.tensors import Array

T = TypeVar("T")
Turns: TypeAlias = Generator[None, None, T]

TURN_S = 0.002
TURN_CALLS = 3
"""A model with a high cost for each call gets turns as long as this many one-row calls."""

MAX_TURN_CELLS = 1 << 20
_TRIED_ROWS = (8, 64, 512, 4096)


def finish(work: Turns[T]) -> T:
    """Take all its turns now."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            result: T = end.value
            return result


class Pace:
    """How many rows a model answers in a turn.

    It is measured once, and not adjusted as it goes: a library may round differently in batches of
    another size, and the same request should get the same answer.
    """

    def __init__(self) -> None:
        self._cells = 0

    def rows(self, run: Callable[[Array], object], row: Array, most: int) -> Turns[int]:
        width = max(1, row.shape[1])
        most = min(most, max(1, MAX_TURN_CELLS // width))
        if most == 1:
            return 1
        if not self._cells:
            self._cells = width * (yield from _measure(run, row, most))
        return min(most, 1 << max(0, (self._cells // width).bit_length() - 1))


def _measure(run: Callable[[Array], object], row: Array, most: int) -> Turns[int]:
    def seconds(count: int, enough_s: float) -> Turns[float]:
        """Tried again if it is slow, since another process may have had the core."""
        rows, best = row.repeat(count, axis=0), float("inf")
        for _ in range(2):
            started = time.perf_counter()
            run(rows)
            best = min(best, time.perf_counter() - started)
            yield
            if best < enough_s:
                break
        return best

    alone_s = yield from seconds(1, TURN_S / TURN_CALLS)
    turn_s = max(TURN_S, TURN_CALLS * alone_s)
    for count in sorted({min(count, most) for count in _TRIED_ROWS}):
        if (taken_s := (yield from seconds(count, turn_s))) > turn_s:
            return 1 + int((count - 1) * (turn_s - alone_s) / (taken_s - alone_s))
    return count
