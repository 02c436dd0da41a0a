import json

from django.http import HttpResponse

from endpoints.console import examples
from endpoints.console.pages import Context
from endpoints.console.views.endpoints import EndpointPage
from endpoints.models import DeployedModel
from endpoints.policies.access import Action, Grant, Role
from endpoints.services import keys

PASS_S = 60


class TryIt(EndpointPage):
    """The page calls the gateway itself, so what it shows is what any caller would get."""

    template, tab = "console/try.html", "try"
    read_action = write_action = Action.PREDICT

    def context(self) -> Context:
        split, rows = self.endpoint.traffic_split, self.endpoint.deployed_models
        serving = rows.filter(state=DeployedModel.State.SERVING).select_related("version__model")
        deployed = sorted(serving, key=lambda d: (-split.get(d.deployed_model_id, 0), -d.pk))
        if not deployed:
            return {}
        version = deployed[0].version
        # The examples are someone's data, which a caller has no right to read.
        instance = examples.instance_for(version, may_be_real=self.may(Action.ADMINISTER))
        return {
            "deployed": deployed,
            "signature": version.signature,
            "fields": examples.form_fields(version, instance),
            "body": json.dumps({"instances": [instance]}, ensure_ascii=False),
        }

    def do_pass(self) -> HttpResponse:
        scope = self.parent.project, frozenset([self.endpoint.endpoint_id])
        grant = Grant(Role.CALLER, *scope, self.grant.holder, self.grant.rate_limit)
        return HttpResponse(keys.issue_pass(grant, PASS_S), "text/plain")
