"""Every front's limits on slow senders and idle connections."""

import asyncio
from collections.abc import Callable

PATIENCE_S = 30
MIN_BYTES_PER_PERIOD = 4096
"""A client that owes bytes is dropped if a whole period of PATIENCE_S brings fewer."""

IDLE_PERIODS = 22
"""Longer than clients and load balancers keep a connection, so that it is they who close it."""


class Watchdog:
    """It calls `check` once a period, so that no request needs a timer of its own."""

    __slots__ = ("_check", "_idle_periods", "_loop", "_newest", "_owing", "_timer")

    def __init__(self, loop: asyncio.AbstractEventLoop, check: Callable[[], None]) -> None:
        self._loop, self._check = loop, check
        self._owing: dict[int, int] = {}
        self._idle_periods = self._newest = 0
        self._timer = loop.call_later(PATIENCE_S, self._wake)

    def _wake(self) -> None:
        self._timer = self._loop.call_later(PATIENCE_S, self._wake)
        self._check()

    def cancel(self) -> None:
        self._timer.cancel()

    def too_slow(self, owing: dict[int, int]) -> list[int]:
        """Of the requests that are part way in, given by number with a count of bytes so far."""
        before, self._owing = self._owing, owing
        return [
            number
            for number, size in owing.items()
            if number in before and size - before[number] < MIN_BYTES_PER_PERIOD
        ]

    def idle_periods(self, newest: int, is_working: bool) -> int:
        """How many in a row have passed with no work, and no change in the newest request."""
        is_idle = newest == self._newest and not is_working
        self._idle_periods, self._newest = (self._idle_periods + 1) * is_idle, newest
        return self._idle_periods
