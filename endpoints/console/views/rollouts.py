"""The lists of rollouts, and the page of one."""

from functools import cached_property

from endpoints import models
from endpoints.api.replies import show_rollout
from endpoints.console.pages import Context, Done, ListPage
from endpoints.console.views.endpoints import EndpointPage
from endpoints.services import rollouts

_SEARCHED = "endpoint__endpoint_id", "candidate_version", "state", "reason"


class Rollouts(ListPage):
    template, section = "console/rollouts.html", "rollouts"
    project_field, endpoint_field = "endpoint__project", "endpoint__endpoint_id"

    def context(self) -> Context:
        rows = self.in_scope(models.Rollout.objects.select_related("endpoint").order_by("-pk"))
        return {"page": self.paged(rows, *_SEARCHED), "frame": "console/base.html"}


class OfEndpoint(EndpointPage):
    template, tab = "console/rollouts.html", "rollouts"

    def context(self) -> Context:
        page = self.paged(self.endpoint.rollouts.order_by("-pk"), *_SEARCHED)
        return {"page": page, "frame": "console/endpoint_frame.html"}


class Rollout(EndpointPage):
    template, tab = "console/rollout.html", "rollouts"

    @cached_property
    def rollout(self) -> models.Rollout:
        return rollouts.find(self.endpoint, self.kwargs["rollout"])

    def context(self) -> Context:
        rollout, steps = self.rollout, show_rollout(self.rollout)["steps"]
        is_active = rollout.state in rollout.ACTIVE
        to_come = rollout.rules.steps[len(steps) :] if is_active else ()
        return {"rollout": rollout, "steps": steps, "to_come": to_come, "is_active": is_active}

    def do_promote(self) -> Done:
        rollouts.promote(self.rollout)
        return Done("The candidate has the traffic.")

    def do_roll_back(self) -> Done:
        rollouts.roll_back(self.rollout)
        return Done("The traffic is as it was.")
