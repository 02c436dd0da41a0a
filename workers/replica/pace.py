"""How much a replica can take on and still answer in time."""

import math
import sys
from collections.abc import Sequence

from workers.replica.jobs import Job

BATCH_SHARE = 1 / 8
QUEUE_SHARE = 1 / 2
"""Of the endpoint's timeout: the longest that merging may make a call, and the longest queue."""

SPELL_SHARE = 1 / 4
LEAST_CALLS = 4
"""It must have been busy for that share of the timeout, and so many calls, to know its pace."""

PAUSE_S = 0.01
QUICK_S = 0.001


class Pace:
    def __init__(self) -> None:
        self.rows = self.room = sys.maxsize
        """The most rows to merge, and the most requests to keep waiting."""
        self.is_limiting = False
        self._quickest_s = math.inf
        self._began = self._ended = 0.0
        self._calls = self._jobs = 0

    def note(self, batch: Sequence[Job], started: float, seconds: float, timeout_s: float) -> None:
        self.is_limiting = seconds > QUICK_S
        if not self.is_limiting:  # Its queue will be gone long before any timeout.
            self.rows = self.room = sys.maxsize
            return
        # Where a call costs much whatever its size, a small batch would only lose throughput.
        self._quickest_s = min(self._quickest_s, seconds)
        allowed_s = max(timeout_s * BATCH_SHARE, 2 * self._quickest_s)
        self.rows = int(sum(job.rows for job in batch) * allowed_s / seconds)

        if started - self._ended > PAUSE_S + seconds / 2:
            self._began, self._calls, self._jobs, self.room = started, 0, 0, sys.maxsize
        self._ended = started + seconds
        self._calls += 1
        self._jobs += len(batch)
        spell_s = self._ended - self._began
        if spell_s > timeout_s * SPELL_SHARE and self._calls >= LEAST_CALLS:
            self.room = max(2 * len(batch), int(self._jobs / spell_s * timeout_s * QUEUE_SHARE))
            self._began, self._calls, self._jobs = self._ended, 0, 0
