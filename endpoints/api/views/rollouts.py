"""An endpoint's rollouts."""

from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import models
from endpoints.api import deployed_models, requests
from endpoints.api.base import View
from endpoints.api.listing import Listing, each
from endpoints.api.replies import show_rollout
from endpoints.names import parse_version_name
from endpoints.policies.rollouts import Rules
from endpoints.services import endpoints, rollouts

ROLLOUTS = Listing("rollouts", each(show_rollout), filters={"state": "state"}, default_order="-pk")


class Rollouts(View):
    def get(self, request: Request, endpoint: str, **_: str) -> Response:
        rows = endpoints.find(self.parent, endpoint).rollouts.select_related("operation")
        return Response(ROLLOUTS.page(rows, request.query_params))

    def post(self, request: Request, endpoint: str, **_: str) -> Response:
        body = requests.StartRollout.read(request.data)
        rollout = rollouts.start(
            self.parent,
            endpoint,
            self.api_version,
            version_name=parse_version_name(body["deployed_model"]["model"]),
            values=deployed_models.values_of(body["deployed_model"]),
            replaces=body.get("replaces", ""),
            rules=Rules(**body["rules"]),
        )
        return Response(show_rollout(rollout))


class RolloutView(View):
    def find(self) -> models.Rollout:
        endpoint = endpoints.find(self.parent, self.kwargs["endpoint"])
        return rollouts.find(endpoint, self.kwargs["rollout"])


class Rollout(RolloutView):
    def get(self, request: Request, **_: str) -> Response:
        return Response(show_rollout(self.find()))


class Promote(RolloutView):
    def post(self, request: Request, **_: str) -> Response:
        rollouts.promote(self.find())
        return Response(show_rollout(self.find()))


class RollBack(RolloutView):
    def post(self, request: Request, **_: str) -> Response:
        rollouts.roll_back(self.find())
        return Response(show_rollout(self.find()))
