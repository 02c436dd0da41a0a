"""Endpoints, and deploying models on them."""

from msgspec.structs import replace
from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import models
from endpoints.api import deployed_models, requests
from endpoints.api.base import View, started
from endpoints.api.listing import Listing
from endpoints.api.messages import read_mask
from endpoints.api.replies import show_endpoints, show_log_line
from endpoints.names import new_id, parse_version_name
from endpoints.policies.access import Action, authorise
from endpoints.services import deployments, endpoints, rollouts

ENDPOINTS = Listing(
    "endpoints",
    show_endpoints,
    filters={"endpoint": "endpoint_id", "display_name": "display_name", "labels": "labels"},
    orders={name: name for name in ("display_name", "create_time", "update_time")},
)
LOG_PAGE_LINES = 1000

_BLANKS = {
    "display_name": "",
    "description": "",
    "labels": {},
    "traffic_split": {},
    "client_connection_config": {"inference_timeout": models.Endpoint().timeout_s},
    "public": False,
    "predict_request_response_logging_config": {"enabled": False},
    "request_log_days": models.Endpoint().log_days,
    "rate_limit": 0,
    "sticky_header": "",
    "follows": "",
}


def _shown(endpoint: models.Endpoint) -> Response:
    return Response(show_endpoints([endpoint])[0])


class Endpoints(View):
    def authorise(self, action: Action) -> None:
        any_in_scope = self.grant.any_endpoint if self.grant else None
        authorise(self.grant, action, self.parent.project, any_in_scope)

    def get(self, request: Request, **_: str) -> Response:
        rows = models.Endpoint.objects.filter(**self.parent._asdict())
        if self.grant and self.grant.endpoints:
            rows = rows.filter(endpoint_id__in=self.grant.endpoints)
        rows = rows.defer("lindorm", "previous_split", "version_states")  # JSON that is not shown.
        return Response(ENDPOINTS.page(rows, request.query_params))

    def post(self, request: Request, **_: str) -> Response:
        endpoint_id = self.query("endpointId", "endpoint_id") or new_id()
        requests.EndpointId.read({"endpoint_id": endpoint_id})
        values = requests.Endpoint.read(request.data)
        return started(endpoints.create(self.parent, endpoint_id, self.api_version, values))


class Endpoint(View):
    read_action = Action.GET_ENDPOINT

    def get(self, request: Request, endpoint: str, **_: str) -> Response:
        return _shown(endpoints.find(self.parent, endpoint))

    def patch(self, request: Request, endpoint: str, **_: str) -> Response:
        mask = self.query("updateMask", "update_mask")
        values, etag = requests.Endpoint.read_update(request.data, mask, _BLANKS)
        return _shown(endpoints.update(self.parent, endpoint, etag, values))

    def delete(self, request: Request, endpoint: str, **_: str) -> Response:
        return started(endpoints.delete(self.parent, endpoint, self.api_version))


class DeployModel(View):
    def post(self, request: Request, endpoint: str, **_: str) -> Response:
        body = requests.DeployModel.read(request.data)
        fields, place = body["deployed_model"], (self.parent, endpoint, self.api_version)
        name, values = parse_version_name(fields["model"]), deployed_models.values_of(fields)
        if not (options := fields.get("rollout_options")):
            split = body["traffic_split"]
            return started(
                deployments.deploy(*place, version_name=name, values=values, split=split)
            )
        # Google's SDK sends a split too, which leaves the new model nothing and is not meant.
        rollout = rollouts.start(
            *place,
            version_name=name,
            values=values,
            replaces=options["previous_deployed_model"],
            rules=replace(rollouts.UNATTENDED, **{"undeploy_current": True, **options["rules"]}),
        )
        assert rollout.operation is not None
        return started(rollout.operation)


class MutateDeployedModel(View):
    def post(self, request: Request, endpoint: str, **_: str) -> Response:
        body = requests.MutateDeployedModel.read(request.data)
        fields = body["deployed_model"]
        mask = read_mask(body["update_mask"] or self.query("updateMask", "update_mask"))
        values = deployed_models.mutation_of(fields, mask)
        return started(
            deployments.mutate(self.parent, endpoint, self.api_version, fields["id"], values)
        )

    patch = post  # As Google's own examples have it.


class UndeployModel(View):
    def post(self, request: Request, endpoint: str, **_: str) -> Response:
        body = requests.UndeployModel.read(request.data)
        operation = deployments.undeploy(
            self.parent,
            endpoint,
            self.api_version,
            body["deployed_model_id"],
            body["traffic_split"],
        )
        return started(operation)


class Undo(View):
    def post(self, request: Request, endpoint: str, **_: str) -> Response:
        return _shown(rollouts.undo(self.parent, endpoint))


class Logs(View):
    def get(self, request: Request, endpoint: str, **_: str) -> Response:
        """The newest lines, oldest first."""
        query = requests.Logs.read(request.query_params.dict())
        lines = endpoints.find(self.parent, endpoint).log_lines.filter(**query).order_by("-pk")
        return Response({"lines": [show_log_line(line) for line in lines[:LOG_PAGE_LINES]][::-1]})
