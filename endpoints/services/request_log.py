"""The request log. Gateways write it, off the path of the requests."""

from datetime import timedelta

from django.db.models import Count, Sum
from django.db.models.functions import Now

from endpoints.models import Endpoint, LoggedRequest
from endpoints.services import audit, revisions

MAX_ENTRY_BYTES = 1 << 20

# For each endpoint.
MAX_ENTRIES = 100_000
MAX_BYTES = 256 << 20


def append(entries: list[LoggedRequest]) -> None:
    if entries:
        endpoints = Endpoint.objects.filter(pk__in={each.endpoint_id for each in entries})
        logging = set(endpoints.filter(log_rate__gt=0).values_list("pk", flat=True))
        LoggedRequest.objects.bulk_create(each for each in entries if each.endpoint_id in logging)


def clear(endpoint: Endpoint) -> None:
    with revisions.change():
        audit.record("ClearRequestLog", endpoint.name, entries=endpoint.requests.all().delete()[0])


def forget_old() -> None:
    logs = LoggedRequest.objects.values_list("endpoint", "endpoint__log_days")
    for endpoint_pk, days, count, size in logs.annotate(Count("pk"), Sum("size")):
        log = LoggedRequest.objects.filter(endpoint=endpoint_pk)
        log.filter(time__lt=Now() - timedelta(days=days)).delete()
        if (kept := min(MAX_ENTRIES, count * MAX_BYTES // max(1, size))) < count:
            log.filter(pk__lte=log.order_by("-pk").values("pk")[kept : kept + 1]).delete()
