"""Samples of load, as the console draws them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils import timezone

from endpoints.models import Endpoint, Report, Sample
from endpoints.policies.load import Load
from endpoints.services import usage

FINE_S, COARSE_S = usage.HISTORY
GLANCE_S = 300
MAX_SERIES = 6

RANGES = {
    "10 min": (600, FINE_S),
    "1 hour": (3600, FINE_S),
    "1 day": (86400, COARSE_S),
    "1 week": (7 * 86400, COARSE_S),
}
"""Each with its length and its step, in seconds."""


class Glance(NamedTuple):
    """An endpoint's last five minutes."""

    rate: float
    error_share: float | None
    failure_share: float
    p95_s: float | None
    sparkline: str


def glances(endpoints: Iterable[Endpoint]) -> dict[int, Glance]:
    now, steps = timezone.now(), GLANCE_S // FINE_S
    since = usage.start_of(now, FINE_S) - timedelta(seconds=GLANCE_S)
    loads: dict[int, list[Load]] = {each.pk: [Load()] * (steps + 1) for each in endpoints}
    samples = Sample.objects.filter(endpoint__in=loads, period_s=FINE_S, time__range=(since, now))
    for pk, time, load in samples.values_list("endpoint", "time", "load"):
        loads[pk][int((time - since).total_seconds()) // FINE_S] += usage.read_load(load)
    return {pk: _glance(own) for pk, own in loads.items()}


def _glance(loads: list[Load]) -> Glance:
    total = sum((load for load in loads if load.statuses), Load())
    requests, counts = total.requests, [load.requests for load in loads[:-1]]
    failures = sum(count for status, count in total.statuses.items() if status >= 500)
    peak = max(1, *counts)
    return Glance(
        sum(counts[-8:-2]) / 60,  # The last minute whose reports are all in.
        total.errors / requests if requests else None,
        failures / max(1, requests),
        total.latency_s(0.95),
        " ".join(f"{step * 3},{21 - 19 * count / peak:.1f}" for step, count in enumerate(counts)),
    )


def series(endpoint: Endpoint, range_name: str) -> dict[str, Any]:
    """For each of its latest deployed models, a value of every measure at each time."""
    span_s, step_s = RANGES.get(range_name, RANGES["10 min"])
    now = timezone.now()
    last = int(usage.start_of(now, step_s).timestamp())
    times = range(last - span_s + step_s, last + 1, step_s)
    loads: defaultdict[str, defaultdict[int, Load]] = defaultdict(lambda: defaultdict(Load))
    replicas: defaultdict[str, dict[int, int]] = defaultdict(dict)
    labels: dict[str, str] = {}
    since = now - timedelta(seconds=span_s)
    for sample in endpoint.samples.filter(period_s=step_s, time__gt=since).order_by("time"):
        own, time = sample.deployed_model_id, int(sample.time.timestamp())
        labels[own] = labels.pop(own, sample.version)  # The latest last.
        loads[own][time], replicas[own][time] = usage.read_load(sample.load), sample.replicas

    # What has not been folded into samples yet.
    present = endpoint.deployed_models.select_related("version__model").prefetch_related("replicas")
    reports = list(Report.objects.order_by("-pk")[:200])
    for deployed in present.order_by("pk"):
        own, version = deployed.deployed_model_id, deployed.version
        labels[own] = labels.pop(own, f"{version.model.model_id}@{version.number}")
        replicas[own][last] = sum(each.state == "ready" for each in deployed.replicas.all())
        for report in reports:
            if load := report.loads.get(str(deployed.pk)):
                time = int(usage.start_of(report.time, step_s).timestamp())
                loads[own][time] += usage.read_load(load)

    # The last step is under way, and says too little until reports of it have come.
    lengths = [step_s] * (len(times) - 1) + [now.timestamp() - last - usage.REPORT_S / 2]
    shown = len(times) - 1 if lengths[-1] < 3 * usage.REPORT_S else len(times)
    return {
        "times": list(times)[:shown],
        "models": [
            {"label": labels[own], "id": own}
            | _measures([loads[own].get(t) for t in times[:shown]], lengths)
            | {"replicas": _carried(replicas[own], times)[:shown]}
            for own in list(labels)[-MAX_SERIES:]
        ],
    }


def _measures(loads: list[Load | None], lengths: list[float]) -> dict[str, list[float | None]]:
    def latency_ms(quantile: float) -> list[float | None]:
        seconds = (load and load.latency_s(quantile) for load in loads)
        return [None if not each else round(each * 1000, 3) for each in seconds]

    pairs = [(load or Load(), length) for load, length in zip(loads, lengths, strict=False)]
    return {
        "requests": [round(load.requests / length, 3) for load, length in pairs],
        "errors": [round(load.errors / length, 3) for load, length in pairs],
        **{f"p{percentile}": latency_ms(percentile / 100) for percentile in (50, 95, 99)},
    }


def _carried(known: dict[int, int], times: range) -> list[int | None]:
    """A count is sampled when it changes, so it holds until the next."""
    count = next(iter(known.values())) if list(known) == [times[-1]] else None
    return [count := known.get(time, count) for time in times]
