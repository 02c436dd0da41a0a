"""Lindorm's calls that manage models, in its own envelope."""

from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import models
from endpoints.api import lindorm_requests
from endpoints.api.base import View, as_api_error
from endpoints.api.messages import camel_case
from endpoints.names import DEFAULT_PROJECT
from endpoints.policies.access import Action, authorise
from endpoints.services import lindorm

MAX_LISTED = 5000
_TASK_NAMES = {task: name for name, task in lindorm.TASKS.items()}


def _enveloped(data: Any = None) -> Response:
    return Response({"code": 0, "msg": "SUCCESS", "data": data, "success": True})


def _shown(rows: Any) -> list[dict[str, Any]]:
    found = list(rows.prefetch_related("deployed_models__replicas", "deployed_models__version"))
    latest, shown = lindorm.latest_operations(found), []
    for row in found:
        status, message = lindorm.status_of(row, latest[row.pk])
        tasks = (
            _TASK_NAMES.get(d.version.signature.get("task")) for d in row.deployed_models.all()
        )
        shown.append(
            {"name": row.endpoint_id, "task": next(tasks, None), **row.lindorm}
            | {"status": status, "message": message}
            | {"created_time": row.create_time.isoformat(timespec="milliseconds")}
            | {"updated_time": row.update_time.isoformat(timespec="milliseconds")}
        )
    return shown


class LindormView(View):
    """A name is of an endpoint in the key's project, as in the other short dialects."""

    read_action = Action.GET_ENDPOINT

    @property
    def project(self) -> str:
        return (self.grant and self.grant.project) or DEFAULT_PROJECT

    def authorise(self, action: Action) -> None:
        any_in_scope = self.grant.any_endpoint if self.grant else None
        authorise(self.grant, action, self.project, self.kwargs.get("name", any_in_scope))

    def handle_exception(self, error: Exception) -> Response:
        found = as_api_error(error)
        return Response(found.to_lindorm(), found.http_status)


class Create(LindormView):
    def post(self, request: Request) -> Response:
        body = lindorm_requests.Create.read(request.data)
        settings, name = body.pop("settings"), body.pop("model_name")
        own = settings.keys() & {"trust_remote_code", "image_prefixes"}
        declared = {camel_case(field): settings.pop(field) for field in own}
        lindorm.create(self.project, name, body["model_path"], body | settings, declared)
        return _enveloped()


class List(LindormView):
    def get(self, request: Request) -> Response:
        rows = models.Endpoint.objects.filter(project=self.project)
        if self.grant and self.grant.endpoints:
            rows = rows.filter(endpoint_id__in=self.grant.endpoints)
        return _enveloped(
            {"models": [m for m in _shown(rows.order_by("pk")[:MAX_LISTED]) if m["task"]]}
        )


class Status(LindormView):
    def get(self, request: Request, name: str) -> Response:
        (shown,) = _shown(models.Endpoint.objects.filter(pk=lindorm.find(self.project, name).pk))
        return _enveloped(shown)


class UpdateConfig(LindormView):
    def post(self, request: Request, name: str) -> Response:
        lindorm.configure(
            lindorm.find(self.project, name), lindorm_requests.Config.read(request.data)
        )
        return _enveloped()


class Drop(LindormView):
    def post(self, request: Request, name: str) -> Response:
        lindorm.drop(lindorm.find(self.project, name))
        return _enveloped()

    delete = post
