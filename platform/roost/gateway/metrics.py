"""The gateway's counters, and their Prometheus form.

They are plain lists and ints, since a client library's locks would cost as much as routing does.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, Protocol, cast

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LATENCY_BOUNDS_S = tuple(
    round(step * 10.0**power, 6) for power in range(-4, 2) for step in (1, 2.5, 5)
)


class Counters:
    def __init__(self, endpoint: str, deployed_model_id: str) -> None:
        self.labels = [endpoint, deployed_model_id]
        self.statuses: defaultdict[int, int] = defaultdict(int)
        self.latencies = [0] * (len(LATENCY_BOUNDS_S) + 1)
        self.seconds = 0.0


class Measured(Protocol):
    counters: Counters
    open_calls: int
    links: list[Any]


def render(pools: Iterable[Measured], refusals: Mapping[int, int]) -> bytes:
    labels = ["endpoint", "deployed_model"]
    requests = CounterMetricFamily("roost_requests", "Routed requests.", labels=[*labels, "code"])
    latency = HistogramMetricFamily(
        "roost_request_seconds", "From a whole request to its reply.", labels=labels
    )
    waiting = GaugeMetricFamily("roost_open_requests", "Queued or running.", labels=labels)
    replicas = GaugeMetricFamily("roost_replicas", "Replicas in the routes.", labels=labels)
    refused = CounterMetricFamily("roost_refusals", "Refused before routing.", labels=["code"])
    bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
    for pool in pools:
        counters = pool.counters
        for status, count in counters.statuses.items():
            requests.add_metric([*counters.labels, str(status)], count)
        buckets = list(zip(bounds, accumulate(counters.latencies), strict=True))
        latency.add_metric(counters.labels, buckets, counters.seconds)
        waiting.add_metric(counters.labels, pool.open_calls)
        replicas.add_metric(counters.labels, len(pool.links))
    for status, count in refusals.items():
        refused.add_metric([str(status)], count)
    families = [requests, latency, waiting, replicas, refused]
    return generate_latest(cast(Any, SimpleNamespace(collect=lambda: families)))
