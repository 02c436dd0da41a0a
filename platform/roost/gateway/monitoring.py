"""TF Serving's own Prometheus series, for dashboards that were made for it."""

from time import monotonic

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from endpoints.errors import Code
from roost.gateway.http import Headers, Respond
from roost.gateway.targets import Target

_BOUNDS_US = [10 * 1.8**power for power in range(33)]


class Monitor:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        # A counter's name would get `_total` added.
        self._requests = Gauge(
            ":tensorflow:serving:request_count",
            "Requests.",
            ["model_name", "status"],
            registry=registry,
        )
        self._latency = Histogram(
            ":tensorflow:serving:request_latency",
            "Microseconds from a whole request to its reply.",
            ["model_name", "API", "entrypoint"],
            buckets=_BOUNDS_US,
            registry=registry,
        )

    def watch(self, target: Target, respond: Respond) -> Respond:
        started, name = monotonic(), target.endpoint_id
        entrypoint = "GRPC" if ".grpc." in target.verb else "REST"

        def watched(status: int, headers: Headers, body: bytes) -> None:
            respond(status, headers, body)
            self._requests.labels(
                name, "OK" if status == 200 else Code.of_http_status(status).name
            ).inc()
            if status == 200:
                latency = self._latency.labels(name, target.verb.rpartition(".")[2], entrypoint)
                latency.observe((monotonic() - started) * 1e6)

        return watched

    def render(self) -> bytes:
        return generate_latest(self._registry)
