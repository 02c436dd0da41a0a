"""Keeps an event loop awake through waits that are likely to be very short.

To wake a sleeping core takes longer than a compiled model takes to answer, and a call wakes four.
"""

import asyncio
import os
from time import monotonic

POLL_S = 0.00015
"""The longest wait that is worth staying awake for, and so the most that one can waste."""

CROWDED_S = 0.001
REST_TIMES = 100
"""A process that sleeps gets its core back at once, but one that polls waits for its turn. After a
turn as long as CROWDED_S it leaves off polling, for so many times as long."""


class Wait:
    """One kind of wait. It is polled through only if the last would have been worth it."""

    def __init__(self) -> None:
        self._until = self._rests_until = 0.0
        self._was_short = self._is_polling = False

    def begin(self) -> None:
        now = monotonic()
        self._until = now + POLL_S
        if self._was_short and not self._is_polling and now > self._rests_until:
            self._is_polling = True
            self._call_soon = asyncio.get_running_loop().call_soon
            self._call_soon(self._poll)

    def end(self) -> None:
        if self._until:
            self._was_short, self._until = monotonic() < self._until, 0.0

    def _poll(self) -> None:
        """While a callback is due, the loop looks at its sockets without sleeping."""
        self._is_polling = (now := monotonic()) < self._until
        if self._is_polling:
            os.sched_yield()  # The other end may need this very core.
            if (lost_s := monotonic() - now) > CROWDED_S:
                self._rests_until = now + REST_TIMES * lost_s
            self._call_soon(self._poll)
