"""The list of endpoints, and an endpoint's overview, logs and settings."""

from functools import cached_property
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse

from endpoints import models
from endpoints.api import deployed_models, requests
from endpoints.api.replies import show_endpoint
from endpoints.console import examples, history
from endpoints.console.filters import url
from endpoints.console.pages import Context, Done, ListPage, Page
from endpoints.errors import invalid
from endpoints.policies import traffic
from endpoints.policies.access import Action
from endpoints.services import deployments, endpoints, rollouts

LOG_LINES = 300
DEGRADED_SHARE = 0.05


def health_of(shown: dict[str, Any], glance: history.Glance) -> str:
    """By the deployed models that take traffic."""
    taking = [d for d in shown["deployedModels"] if shown["trafficSplit"].get(d["id"])]
    states = [{replica["state"] for replica in deployed["replicas"]} for deployed in taking]
    if not taking:
        return "no traffic" if shown["deployedModels"] else "empty"
    if any(own.isdisjoint({"ready", "asleep"}) for own in states):
        return "down" if any(deployed["status"]["message"] for deployed in taking) else "starting"
    is_short = any(
        d["status"]["availableReplicaCount"] < d["dedicatedResources"]["minReplicaCount"]
        for d in taking
    )
    if is_short or glance.failure_share > DEGRADED_SHARE:
        return "degraded"
    return "asleep" if all(own == {"asleep"} for own in states) else "healthy"


def _summaries(rows: list[models.Endpoint]) -> list[Context]:
    glances, summaries = history.glances(rows), []
    for row, serving in zip(rows, deployments.serving_on(rows), strict=True):
        shown, glance = show_endpoint(row, serving), glances[row.pk]
        deployed = [
            own | {"row": each, "share": row.traffic_split.get(own["id"], 0)}
            for (each, _), own in zip(serving, shown["deployedModels"], strict=True)
        ]
        health = health_of(shown, glance)
        summaries.append({"row": row, "health": health, "glance": glance, "deployed": deployed})
    return summaries


class Endpoints(ListPage):
    template, section = "console/endpoints.html", "endpoints"
    read_action, endpoint_field = Action.GET_ENDPOINT, "endpoint_id"

    def context(self) -> Context:
        rows = self.in_scope(models.Endpoint.objects.order_by("-update_time", "pk"))
        page = self.paged(rows, "endpoint_id", "display_name", "project")
        return {"page": page, "summaries": _summaries(list(page))}


class EndpointPage(Page):
    section, tab = "endpoints", ""

    @cached_property
    def endpoint(self) -> models.Endpoint:
        return endpoints.find(self.parent, self.kwargs["endpoint"])

    @property
    def place(self) -> tuple[Any, str, str]:
        return self.parent, self.kwargs["endpoint"], "v1"

    def show(self, context: Context, template: str = "") -> HttpResponse:
        may_predict = self.may(Action.PREDICT, self.parent.project, self.kwargs["endpoint"])
        own = {"endpoint": self.endpoint, "tab": self.tab, "may_predict": may_predict}
        return super().show(own | context, template)

    def update(self, etag: str = "", **fields: Any) -> None:
        endpoints.update(*self.place[:2], etag, requests.Endpoint.read(fields, partial=True))


class Endpoint(EndpointPage):
    template, tab, read_action = "console/endpoint.html", "overview", Action.GET_ENDPOINT

    def context(self) -> Context:
        (summary,) = _summaries([endpoint := self.endpoint])
        context = summary | {"ranges": history.RANGES}
        context["rollout"] = rollouts.active().filter(endpoint=endpoint).first()
        pending = models.Operation.objects.filter(deployed_model__endpoint=endpoint, done=False)
        context["operations"] = pending.filter(rollout=None)
        if busiest := max(summary["deployed"], key=lambda d: d["share"], default=None):
            instance = examples.instance_for(busiest["row"].version, self.may(Action.ADMINISTER))
            origin = self.request.build_absolute_uri("/").rstrip("/")
            context["snippets"] = examples.snippets(endpoint, origin, instance)
        return context

    def do_split(self) -> Done:
        split = {key: self.field(f"share-{key}") or 0 for key in self.endpoint.serving_ids()}
        self.update(self.field("etag"), traffic_split=split)
        return Done("The traffic split is in force.")

    def do_undo(self) -> Done:
        rollouts.undo(*self.place[:2])
        return Done("The last change of traffic is undone.")

    def do_scale(self) -> Done:
        resources = {
            "min_replica_count": self.field("least"),
            "max_replica_count": self.field("most"),
            "scale_to_zero_spec": {"idle_scaledown_period": self.field("idle_s")},
        }
        fields = requests.MutatedModel.read(
            {"id": self.field("id"), "dedicated_resources": resources}
        )
        paths = "min_replica_count", "max_replica_count", "scale_to_zero_spec.idle_scaledown_period"
        values = deployed_models.mutation_of(fields, (f"dedicated_resources.{p}" for p in paths))
        return Done(url=f"{url(deployments.mutate(*self.place, fields['id'], values))}?then=go")

    def do_undeploy(self) -> Done:
        leaving, split = self.field("id"), traffic.shares(self.endpoint.traffic_split)
        staying = [key for key in self.endpoint.serving_ids() if key != leaving]
        if split.pop(leaving, 0) and not split and staying:
            raise invalid("It has all the traffic. Give that to another deployed model first.")
        deployments.undeploy(*self.place, leaving, traffic.share_out(split, 100) if split else {})
        return Done("It is out of the routes, and stops once its requests have ended.")


class Series(EndpointPage):
    def get(self, request: HttpRequest, **_: str) -> HttpResponse:
        return JsonResponse(history.series(self.endpoint, request.GET.get("range", "")))


class Logs(EndpointPage):
    template, tab = "console/logs.html", "logs"

    def context(self) -> Context:
        lines = self.endpoint.log_lines.filter(text__icontains=self.searched).order_by("-pk")
        return {"lines": list(lines[:LOG_LINES])[::-1]}


class Settings(EndpointPage):
    template, tab = "console/settings.html", "settings"

    def context(self) -> Context:
        return {"log_percent": f"{self.endpoint.log_rate * 100:g}"}

    def do_save(self) -> Done:
        try:
            rate = float(self.field("log_percent") or 0) / 100
        except ValueError:
            raise invalid("The share of requests to log must be a number.") from None
        follows = self.field("follows")
        if follows and not follows.startswith("projects/"):
            follows = f"{self.parent}/models/{follows}"
        texts = "display_name", "description", "sticky_header", "request_log_days"
        self.update(
            self.field("etag"),
            **{name: self.field(name) for name in texts},
            **({"follows": follows} if follows != self.endpoint.follows else {}),
            public=bool(self.field("public")),
            rate_limit=self.field("rate_limit") or 0,
            client_connection_config={"inference_timeout": self.field("timeout_s")},
            predict_request_response_logging_config={"enabled": bool(rate), "sampling_rate": rate},
        )
        return Done("Saved.")

    def do_delete(self) -> Done:
        endpoints.delete(*self.place)
        return Done(f"{self.kwargs['endpoint']} is deleted.", "/console/")
