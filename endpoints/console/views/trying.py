"""The page that sends an endpoint a request."""

import json

from django.http import HttpResponse

from endpoints.console import examples
from endpoints.console.pages import Context
from endpoints.console.views.endpoints import EndpointPage
from endpoints.models import DeployedModel
from endpoints.policies.access import Action, Grant, Role
from endpoints.services import keys

PASS_S = 60


def _form_of(deployed: DeployedModel) -> object:
    """Equal for deployed models that can answer the same form."""
    signature = deployed.version.signature
    return [(f["name"], f["dtype"]) for f in signature["inputs"]], list(signature["methods"])


class TryIt(EndpointPage):
    """The page calls the gateway itself, so what it shows is what any caller would get."""

    template, tab = "console/try.html", "try"
    read_action = write_action = Action.PREDICT

    def context(self) -> Context:
        split = self.endpoint.traffic_split
        serving = self.endpoint.serving_models().select_related("version__model")
        deployed = sorted(serving, key=lambda d: (-split.get(d.deployed_model_id, 0), -d.pk))
        if not deployed:
            return {}
        asked = self.request.GET.get("model")
        chosen = next((each for each in deployed if each.deployed_model_id == asked), deployed[0])
        version, is_admin = chosen.version, self.may(Action.ADMINISTER)
        instance = examples.instance_for(version, is_admin)
        return {
            "deployed": [(each, _form_of(each) == _form_of(chosen)) for each in deployed],
            "chosen": chosen,
            "signature": version.signature,
            "fields": examples.form_fields(version, instance, is_admin),
            "body": json.dumps({"instances": [instance]}, ensure_ascii=False),
        }

    def do_pass(self) -> HttpResponse:
        scope = self.parent.project, frozenset([self.endpoint.endpoint_id])
        grant = Grant(Role.CALLER, *scope, self.grant.holder, self.grant.rate_limit)
        return HttpResponse(keys.issue_pass(grant, PASS_S), "text/plain")
