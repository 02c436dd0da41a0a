"""Load: what a deployed model was asked during some time, in a form that adds up."""

from collections import Counter
from itertools import accumulate
from operator import add

from msgspec import Struct, field

LATENCY_BOUNDS_S = tuple(
    round(step * 10.0**power, 6) for power in range(-4, 2) for step in (1, 2.5, 5)
)

REFUSALS = 0
"""In place of a deployed model, for requests that were refused before they were routed."""


class Load(Struct, omit_defaults=True):
    statuses: dict[int, int] = {}
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))
    seconds: float = 0
    """The sum of the answered requests' latencies."""
    open_s: float = 0
    """Queued and running requests, summed over time."""
    cpu_s: float = 0
    open_now: int = 0
    limited: int = 0
    """The requests that a rate limit refused. More replicas would not have helped them."""

    def __add__(self, other: "Load") -> "Load":
        return Load(
            dict(Counter(self.statuses) + Counter(other.statuses)),
            list(map(add, self.latencies, other.latencies)),
            self.seconds + other.seconds,
            self.open_s + other.open_s,
            self.cpu_s + other.cpu_s,
            other.open_now,
            self.limited + other.limited,
        )

    @property
    def requests(self) -> int:
        return sum(self.statuses.values())

    @property
    def errors(self) -> int:
        return sum(count for status, count in self.statuses.items() if status >= 400)

    def latency_s(self, quantile: float) -> float | None:
        """Estimated within its bucket, as Prometheus does."""
        if not (rank := quantile * sum(self.latencies)):
            return None
        edges = (0.0, *LATENCY_BOUNDS_S, LATENCY_BOUNDS_S[-1])
        index, reached = next(p for p in enumerate(accumulate(self.latencies)) if p[1] >= rank)
        above = (reached - rank) / self.latencies[index]
        return edges[index + 1] - above * (edges[index + 1] - edges[index])
