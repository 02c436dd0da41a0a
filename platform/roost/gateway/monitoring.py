"""TF Serving's own Prometheus series, for dashboards that were made for it."""

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from endpoints.errors import Code
from roost.gateway.calls import Call
from roost.gateway.http import Headers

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

    def saw(self, call: Call, status: int, headers: Headers, body: bytes) -> None:
        name, verb = call.ticket.target.endpoint_id, call.ticket.target.verb
        self._requests.labels(
            name, "OK" if status == 200 else Code.of_http_status(status).name
        ).inc()
        if status == 200:
            entrypoint = "GRPC" if ".grpc." in verb else "REST"
            self._latency.labels(name, verb.rpartition(".")[2], entrypoint).observe(
                call.seconds * 1e6
            )

    def render(self) -> bytes:
        return generate_latest(self._registry)
