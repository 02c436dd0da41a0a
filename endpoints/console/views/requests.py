"""The request log, and the drift that it shows."""

import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from endpoints import artifacts
from endpoints.console.pages import Context, Done
from endpoints.console.views.endpoints import EndpointPage
from endpoints.models import DeployedModel, LoggedRequest
from endpoints.policies import drift
from endpoints.policies.differences import predictions_in
from endpoints.services import request_log

SHOWN_BYTES = 4000
MAX_REQUESTS = 1000
MAX_BYTES = 2 << 20
"""Of a window's requests, so many are read."""

SHOWN_SHIFTS = 24
WINDOWS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}

Columns = dict[str, list[Any]]


class Requests(EndpointPage):
    template, tab = "console/requests.html", "requests"

    def context(self) -> Context:
        rows = self.endpoint.requests.order_by("-pk")
        return {
            "page": self.paged(rows, "verb", "status", "deployed_model_id"),
            "most": SHOWN_BYTES,
        }

    def do_enable(self) -> Done:
        self.update(predict_request_response_logging_config={"enabled": True})
        return Done("Its requests are logged from now on.")

    def do_clear(self) -> Done:
        request_log.clear(self.endpoint)
        return Done("The log is empty.")


class Drift(Requests):
    template, tab = "console/drift.html", "drift"

    def context(self) -> Context:
        split = self.endpoint.traffic_split
        serving = self.endpoint.deployed_models.filter(state=DeployedModel.State.SERVING)
        if not (deployed := list(serving.select_related("version"))):
            return {}
        version = max(
            deployed,
            key=lambda each: (
                bool(each.version.example_counts),
                split.get(each.deployed_model_id, 0),
            ),
        ).version
        names = [field["name"] for field in version.signature["inputs"]]
        preview = artifacts.preview_of(version.artifact_id) if version.example_counts else {}
        against = self.request.GET.get("against") or ("examples" if preview else "half")
        log = self.endpoint.requests.filter(status=200)
        if period := WINDOWS.get(against):
            start = timezone.now() - period
            recent = log.filter(time__gt=start)
            before = _read(log.filter(time__range=(start - period, start)), names)
        elif against == "examples" and preview:
            recent, before = log, _columns(preview["instances"], preview["predictions"], names)
        else:
            middle = (
                log.order_by("pk").values_list("pk", flat=True)[log.count() // 2 :].first() or 0
            )
            recent, before = log.filter(pk__gte=middle), _read(log.filter(pk__lt=middle), names)
        for field in version.signature["inputs"]:
            if field.get("unused"):
                before.pop(field["name"], None)
        shifts = drift.shifts(before, now := _read(recent, names))
        return {
            "against": against,
            "has_examples": bool(preview),
            "shifts": [_drawn(shift) for shift in shifts[:SHOWN_SHIFTS]],
            "others": max(0, len(shifts) - SHOWN_SHIFTS),
            "rows": [max(map(len, side.values()), default=0) for side in (before, now)],
            "least": drift.LEAST_VALUES,
        }


def _read(entries: QuerySet[LoggedRequest], names: list[str]) -> Columns:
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
