"""Load, from the processes that see it to the totals and the history that are kept of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models.functions import Now
from msgspec import convert, to_builtins

from endpoints.models import DeployedModel, Report, Sample, Total
from endpoints.models.fleet import READY_REPLICAS
from endpoints.policies import scaling
from endpoints.policies.load import REFUSALS, Load

REPORT_S = 1.0
MAX_WAITING_REPORTS = 300
"""From one process, while no controller folds them. It keeps the rest to itself until one does."""

HISTORY = {10: timedelta(hours=1), 600: timedelta(days=7)}
"""For each length of period, in seconds, how long its samples are kept."""

Loads = Mapping[int, Load]
"""By the primary key of a deployed model."""


def as_json(value: Any) -> Any:
    return to_builtins(value, str_keys=True)


def read_load(stored: Any) -> Load:
    return convert(stored, Load, str_keys=True)


def add_up(parts: Iterable[tuple[int, Load]]) -> dict[int, Load]:
    sums: defaultdict[int, Load] = defaultdict(Load)
    for deployed_pk, load in parts:
        sums[deployed_pk] += load
    return dict(sums)


def _loads_in(reports: Iterable[Report]) -> Iterator[tuple[int, Load]]:
    return ((int(pk), read_load(load)) for report in reports for pk, load in report.loads.items())


def report(source: str, span_s: float, loads: Loads) -> bool:
    """False if too many of this source's reports are waiting, and it should keep this one."""
    if Report.objects.filter(source=source).count() >= MAX_WAITING_REPORTS:
        return False
    Report.objects.create(source=source, time=Now(), span_s=span_s, loads=as_json(loads))
    return True


def recent() -> dict[int, Load]:
    """The load of the autoscaler's window, less any report that makes up for an outage."""
    since = Now() - timedelta(seconds=scaling.WINDOW_S)
    return add_up(_loads_in(Report.objects.filter(time__gt=since, span_s__lt=scaling.WINDOW_S)))


def totals() -> dict[int, Load]:
    """All load so far. Call it in a snapshot, lest a report that is being folded count twice."""
    folded = [(total.pk, read_load(total.load)) for total in Total.objects.all()]
    sums = add_up([*folded, *_loads_in(Report.objects.all())])
    fresh = Report.objects.filter(time__gt=Now() - timedelta(seconds=3 * REPORT_S)).order_by("pk")
    for load in sums.values():
        load.open_now = 0
    for deployed_pk, load in _loads_in({each.source: each for each in fresh}.values()):
        sums[deployed_pk].open_now += load.open_now
    return sums


def fold() -> None:
    """Move the reports that the autoscaler is done with into the totals and the samples."""
    old = Report.objects.filter(time__lte=Now() - timedelta(seconds=scaling.WINDOW_S))
    if not old.exists():
        return
    with transaction.atomic():
        reports = list(old.select_for_update().order_by("pk")[:2000])
        sums = add_up(_loads_in(reports))
        for total in Total.objects.filter(pk__in=sums):
            sums[total.pk] += read_load(total.load)
        Total.objects.bulk_create(
            (Total(pk, as_json(load)) for pk, load in sums.items()),
            update_conflicts=True,
            update_fields=["load"],
            unique_fields=["pk"],
        )
        blanks = _blank_samples(sums)
        for period_s in HISTORY:
            _sample(reports, period_s, blanks)
        Report.objects.filter(pk__in=[each.pk for each in reports]).delete()


def _blank_samples(deployed_pks: Iterable[int]) -> dict[int, dict[str, Any]]:
    """The fields of a sample but its time and load, for those that are still deployed."""
    deployed = DeployedModel.objects.filter(pk__in=deployed_pks).annotate(ready=READY_REPLICAS)
    rows = deployed.values_list(
        "pk",
        "endpoint",
        "deployed_model_id",
        "version__model__model_id",
        "version__number",
        "ready",
    )
    return {
        pk: {
            "endpoint_id": endpoint,
            "deployed_model_id": own_id,
            "version": f"{model_id}@{number}",
            "replicas": ready,
        }
        for pk, endpoint, own_id, model_id, number, ready in rows
    }


def _sample(reports: list[Report], period_s: int, blanks: Mapping[int, dict[str, Any]]) -> None:
    """Add the reports to the samples of one length of period."""
    by_period = defaultdict(list)
    for each in reports:
        by_period[start_of(each.time, period_s)].append(each)
    for time, own in by_period.items():
        earlier = Sample.objects.filter(period_s=period_s, time=time)
        known = {(s.endpoint_id, s.deployed_model_id): read_load(s.load) for s in earlier}
        samples = []
        for deployed_pk, load in add_up(_loads_in(own)).items():
            if blank := blanks.get(deployed_pk):
                load += known.get((blank["endpoint_id"], blank["deployed_model_id"]), Load())
                samples.append(Sample(**blank, period_s=period_s, time=time, load=as_json(load)))
        Sample.objects.bulk_create(
            samples,
            update_conflicts=True,
            update_fields=["load", "replicas"],
            unique_fields=["period_s", "time", "endpoint", "deployed_model_id"],
        )


def start_of(moment: datetime, period_s: int) -> datetime:
    return datetime.fromtimestamp(moment.timestamp() // period_s * period_s, UTC)


def forget_old() -> None:
    for period_s, kept_for in HISTORY.items():
        Sample.objects.filter(period_s=period_s, time__lt=Now() - kept_for).delete()
    Total.objects.exclude(pk=REFUSALS).exclude(pk__in=DeployedModel.objects.values("pk")).delete()
