"""Writes down, in a thread, what a gateway has seen: load, rollouts' tallies, logged requests."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from endpoints.background import Routine
from endpoints.models import LoggedRequest
from endpoints.policies.load import Load
from endpoints.policies.rollouts import Tally
from endpoints.services import request_log, rollouts, usage
from roost.gateway.routes import RolloutRow


class Seen(NamedTuple):
    loads: dict[int, Load]
    tallies: list[tuple[RolloutRow, Callable[[], Tally]]]
    requests: list[LoggedRequest]


class Reporter(Routine):
    """With the database away it keeps the load, which adds up, and loses the rest."""

    period_s = usage.REPORT_S

    def __init__(self, name: str, take: Callable[[], Seen]) -> None:
        super().__init__()
        self._source = f"gateway {name}"
        self._take = take
        self._loads: dict[int, Load] = {}
        self._since = time.monotonic()
        self._lock = threading.Lock()

    def tick(self) -> None:
        with self._lock:
            seen, now = self._take(), time.monotonic()
            self._loads = usage.add_up([*self._loads.items(), *seen.loads.items()])
            if not self._loads or usage.report(self._source, now - self._since, self._loads):
                self._loads, self._since = {}, now
        for rollout, tally in seen.tallies:
            rollouts.add_tally(rollout.pk, rollout.step, tally())
        request_log.append(seen.requests)
