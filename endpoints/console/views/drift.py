"""Drift: how an endpoint's logged requests differ from earlier ones, or from its examples."""

import json
from collections import defaultdict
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
MAX_ROWS = 2000
MAX_BYTES = 2 << 20
"""The most that is read of each side's requests."""

SHOWN_SHIFTS = 24
WINDOWS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}

_DEFAULT = "prediction"
"""What the answers of the default method are called. Any other's go by its name."""

Columns = dict[str, list[Any]]
Log = QuerySet[LoggedRequest]


class Drift(Requests):
    template, tab = "console/drift.html", "drift"

    def context(self) -> Context:
        if not (version := _reference(self.endpoint)):
            return {}
        inputs = version.signature["inputs"]
        names = [field["name"] for field in inputs]
        method = next(iter(version.signature["methods"]), "")
        preview = artifacts.preview_of(version.artifact_id) if version.example_counts else {}
        against = self.request.GET.get("against") or ("examples" if preview else "half")
        log = self.endpoint.requests.filter(status=200)
        if against == "examples" and preview:
            before = _columns(preview["instances"], {_DEFAULT: preview["predictions"]}, names)
            now = _read(log, names, method)
        else:
            parts = _in_two(log, WINDOWS.get(against))
            before, now = (_read(part, names, method) for part in parts)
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


def _read(entries: Log, names: list[str], default_method: str) -> Columns:
    """The newest of them, as far as they have `instances` in JSON."""
    chosen, room, entries = [], MAX_BYTES, entries.order_by("-pk")
    for pk, size in entries.values_list("pk", "size")[:MAX_REQUESTS]:
        if (room := room - size) > 0:
            chosen.append(pk)
    instances: list[Any] = []
    predictions: Columns = defaultdict(list)
    for headers, *bodies in entries.filter(pk__in=chosen).values_list(
        "headers", "request", "reply"
    ):
        with suppress(LookupError, RecursionError, TypeError, ValueError):
            request, answers = json.loads(bytes(bodies[0])), predictions_in(bytes(bodies[1]))
            instances += rows if type(rows := request["instances"]) is list else []
            method = _method_of(request) or headers.get("x-roost-method") or default_method
            name = _DEFAULT if method == default_method else str(method)
            predictions[name] += answers if type(answers) is list else []
    return _columns(instances, predictions, names)


def _method_of(request: dict[str, Any]) -> Any:
    parameters = request.get("parameters")
    return request.get("signature_name") or (type(parameters) is dict and parameters.get("method"))


def _columns(instances: list[Any], predictions: Columns, names: list[str]) -> Columns:
    answers = {
        f"\N{RIGHTWARDS ARROW} {name}": values
        for whole, rows in predictions.items()
        for name, values in drift.columns_of(rows[:MAX_ROWS], [], whole).items()
    }
    return answers | drift.columns_of(instances[:MAX_ROWS], names, "instance")


def _drawn(shift: drift.Shift) -> Context:
    peak = max(max(each.before, each.now) for each in shift.bins)
    bins = [
        each._asdict() | {"widths": [f"{100 * share / peak:.1f}" for share in each[1:]]}
        for each in shift.bins
    ]
    return {"name": shift.name, "score": shift.score, "size": shift.size, "bins": bins}
