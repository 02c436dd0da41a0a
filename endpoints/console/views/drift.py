"""Drift: how an endpoint's logged requests differ from earlier ones, or from its examples."""

import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from endpoints import artifacts
from endpoints.console.pages import Context
from endpoints.console.views.requests import Requests
from endpoints.models import Endpoint, LoggedRequest, Version
from endpoints.policies import drift
from endpoints.policies.differences import predictions_in

MAX_REQUESTS = 1000
MAX_BYTES = 2 << 20
"""The most that is read of each side's requests."""

SHOWN_SHIFTS = 24
WINDOWS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}

Columns = dict[str, list[Any]]
Log = QuerySet[LoggedRequest]


class Drift(Requests):
    template, tab = "console/drift.html", "drift"

    def context(self) -> Context:
        if not (version := _reference(self.endpoint)):
            return {}
        inputs = version.signature["inputs"]
        names = [field["name"] for field in inputs]
        preview = artifacts.preview_of(version.artifact_id) if version.example_counts else {}
        against = self.request.GET.get("against") or ("examples" if preview else "half")
        log = self.endpoint.requests.filter(status=200)
        if against == "examples" and preview:
            before = _columns(preview["instances"], preview["predictions"], names)
            now = _read(log, names)
        else:
            before, now = (_read(part, names) for part in _in_two(log, WINDOWS.get(against)))
        for field in inputs:
            if field.get("unused"):
                before.pop(field["name"], None)
        shifts = drift.shifts(before, now)
        return {
            "against": against,
            "has_examples": bool(preview),
            "shifts": [_drawn(shift) for shift in shifts[:SHOWN_SHIFTS]],
            "others": max(0, len(shifts) - SHOWN_SHIFTS),
            "rows": [max(map(len, side.values()), default=0) for side in (before, now)],
            "least": drift.LEAST_VALUES,
        }


def _reference(endpoint: Endpoint) -> Version | None:
    """The version that names the columns: the one with most traffic, of any that have examples."""
    split = endpoint.traffic_split
    best = max(
        endpoint.serving_models().select_related("version"),
        key=lambda each: (bool(each.version.example_counts), split.get(each.deployed_model_id, 0)),
        default=None,
    )
    return best.version if best else None


def _in_two(log: Log, period: timedelta | None) -> tuple[Log, Log]:
    """The period before last and the last, or else the log's older half and its newer."""
    if period:
        start = timezone.now() - period
        return log.filter(time__range=(start - period, start)), log.filter(time__gt=start)
    middle = log.order_by("pk").values_list("pk", flat=True)[log.count() // 2 :].first() or 0
    return log.filter(pk__lt=middle), log.filter(pk__gte=middle)


def _read(entries: Log, names: list[str]) -> Columns:
    """The newest of them, as far as they have `instances` in JSON."""
    chosen, room = [], MAX_BYTES
    for pk, size in entries.order_by("-pk").values_list("pk", "size")[:MAX_REQUESTS]:
        if (room := room - size) > 0:
            chosen.append(pk)
    instances, predictions = [], []
    for request, reply in entries.filter(pk__in=chosen).values_list("request", "reply"):
        with suppress(LookupError, RecursionError, TypeError, ValueError):
            rows, answers = json.loads(bytes(request))["instances"], predictions_in(bytes(reply))
            instances += rows if type(rows) is list else []
            predictions += answers if type(answers) is list else []
    return _columns(instances, predictions, names)


def _columns(instances: list[Any], predictions: list[Any], names: list[str]) -> Columns:
    features = drift.columns_of(instances[: 2 * MAX_REQUESTS], names, "instance")
    answers = drift.columns_of(predictions[: 2 * MAX_REQUESTS], [], "prediction")
    return {f"\N{RIGHTWARDS ARROW} {name}": own for name, own in answers.items()} | features


def _drawn(shift: drift.Shift) -> Context:
    peak = max(max(each.before, each.now) for each in shift.bins)
    bins = [
        each._asdict() | {"widths": [f"{100 * share / peak:.1f}" for share in each[1:]]}
        for each in shift.bins
    ]
    return {"name": shift.name, "score": shift.score, "size": shift.size, "bins": bins}
