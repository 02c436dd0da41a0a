"""OpenTelemetry spans. Each is made once its call has been answered, from the call's own times."""

import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from roost.gateway.calls import Call
from roost.gateway.http import Headers


class Tracer:
    """The standard `OTEL_*` variables say where spans go, and how many."""

    def __init__(self) -> None:
        self._provider = TracerProvider(resource=Resource.create({"service.name": "roost"}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("roost")
        self._propagator = TraceContextTextMapPropagator()

    def saw(self, call: Call, status: int, headers: Headers, body: bytes) -> None:
        ticket, end = call.ticket, time.time_ns()
        start = end - round(call.seconds * 1e9)
        parent = self._propagator.extract({"traceparent": ticket.trace_parent.decode("latin-1")})
        name = f"{ticket.target.verb} {ticket.target.endpoint_id}"
        span = self._tracer.start_span(name, parent, trace.SpanKind.SERVER, start_time=start)
        if not span.is_recording():
            return
        span.set_attributes(
            {
                "http.response.status_code": status,
                "roost.request_id": call.request_id.decode(),
                "roost.endpoint": call.pool.endpoint_name,
                "roost.deployed_model": call.pool.row.deployed_model_id,
                "roost.version": f"{call.pool.row.model}@{call.pool.row.version_id}",
            }
        )
        if status >= 500:
            span.set_status(trace.StatusCode.ERROR)
        for stage, length in zip(
            ("queue", "decode", "model"), call.stages_us() or (), strict=False
        ):
            child = self._tracer.start_span(
                stage, trace.set_span_in_context(span), start_time=start
            )
            child.end(start := start + length * 1000)
        span.end(end)

    def close(self) -> None:
        self._provider.shutdown()
