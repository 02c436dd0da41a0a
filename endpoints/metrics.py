"""The whole installation's counts, in Prometheus's form. Every gateway gives the same."""

from itertools import accumulate
from types import SimpleNamespace
from typing import Any, cast

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from endpoints.models import DeployedModel
from endpoints.models.fleet import READY_REPLICAS
from endpoints.names import Parent
from endpoints.policies.load import LATENCY_BOUNDS_S, REFUSALS, Load
from endpoints.services import fleet, revisions, usage

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = [*map(str, LATENCY_BOUNDS_S), "+Inf"]


def render() -> bytes:
    labels = ["endpoint", "deployed_model"]
    requests = CounterMetricFamily("roost_requests", "Routed requests.", labels=[*labels, "code"])
    latency = HistogramMetricFamily(
        "roost_request_seconds", "From a whole request to its reply.", labels=labels
    )
    waiting = GaugeMetricFamily("roost_open_requests", "Queued or running.", labels=labels)
    replicas = GaugeMetricFamily("roost_replicas", "Replicas that are ready.", labels=labels)
    refused = CounterMetricFamily("roost_refusals", "Refused before routing.", labels=["code"])
    serving = DeployedModel.objects.filter(state=DeployedModel.State.SERVING)
    names = (f"endpoint__{field}" for field in ("project", "location", "endpoint_id"))
    with revisions.snapshot():
        totals = usage.totals()
        rows = serving.values_list("pk", "deployed_model_id", *names)
        deployed = list(rows.annotate(ready=READY_REPLICAS))
        workers = GaugeMetricFamily("roost_workers", "Live workers.", fleet.live_workers().count())
    for pk, deployed_id, project, location, endpoint_id, ready in deployed:
        own = [f"{Parent(project, location)}/endpoints/{endpoint_id}", deployed_id]
        replicas.add_metric(own, ready)
        if load := totals.get(pk):
            for status, count in load.statuses.items():
                requests.add_metric([*own, str(status)], count)
            buckets = list(zip(_BOUNDS, accumulate(load.latencies), strict=True))
            latency.add_metric(own, buckets, load.seconds)
        waiting.add_metric(own, load.open_now if load else 0)
    for status, count in totals.get(REFUSALS, Load()).statuses.items():
        refused.add_metric([str(status)], count)
    families = [requests, latency, waiting, replicas, refused, workers]
    return generate_latest(cast(Any, SimpleNamespace(collect=lambda: families)))
