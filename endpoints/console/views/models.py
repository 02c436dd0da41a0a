"""Models and versions: listing, importing and deploying them."""

from functools import cached_property
from itertools import chain, count

from django.db.models import Count, Prefetch
from django.http import HttpResponse

from endpoints import models
from endpoints.api import requests
from endpoints.api.uploads import upload
from endpoints.console.filters import url
from endpoints.console.pages import Context, Done, ListPage, Page
from endpoints.names import DEFAULT_ALIAS, DEFAULT_LOCATION, DEFAULT_PROJECT, Parent, VersionName
from endpoints.policies import traffic
from endpoints.policies.access import Action, Grant, Role
from endpoints.policies.rollouts import Rules
from endpoints.services import deployments, endpoints, keys, rollouts, versions

UPLOAD_PASS_S = 6 * 3600
"""Control looks at a pass only once the file has come."""

SHOWN_INPUTS = 100


class Models(ListPage):
    template, section, project_field = "console/models.html", "models", "model__project"

    def context(self) -> Context:
        defaults = models.Version.objects.filter(aliases__name=DEFAULT_ALIAS).select_related(
            "model"
        )
        rows = self.in_scope(defaults.order_by("-model__update_time", "pk"))
        page = self.paged(rows, "model__model_id", "model__display_name", "runtime")
        own = models.Version.objects.filter(model__in=[version.model_id for version in page])
        counts = dict(own.values_list("model").annotate(Count("pk")))
        return {"page": page, "rows": [(version, counts[version.model_id]) for version in page]}


class Import(Page):
    template, section, read_action = "console/import.html", "models", Action.ADMINISTER

    def do_pass(self) -> HttpResponse:
        grant = Grant(Role.UPLOADER, holder=self.grant.holder)
        return HttpResponse(keys.issue_pass(grant, UPLOAD_PASS_S), "text/plain")

    def do_import(self) -> Done:
        fields = requests.Place.read(
            {name: self.field(name) or None for name in ("project", "location")}
        )
        parent = Parent(
            fields.get("project", DEFAULT_PROJECT), fields.get("location", DEFAULT_LOCATION)
        )
        name = VersionName(parent, self.field("model") or _free_id(parent, self.field("file_name")))
        model = {"display_name": name.model_id, "artifact_uri": self.field("uri")}
        model["examples_uri"] = self.field("examples_uri")
        body = {"model": {field: value for field, value in model.items() if value}}
        which = {"parent_model": str(name)} if _exists(name) else {"model_id": name.model_id}
        return Done(url=f"{url(upload(parent, 'v1', body | which))}?then=go")


def _exists(name: VersionName) -> bool:
    return models.Model.objects.filter(**name.parent._asdict(), model_id=name.model_id).exists()


def _free_id(parent: Parent, stem: str) -> str:
    """Half of all files are called model.joblib, so a file's name alone never adds a version."""
    candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(each for each in candidates if not _exists(VersionName(parent, each)))


class ModelPage(Page):
    section = "models"

    @cached_property
    def name(self) -> VersionName:
        return VersionName(self.parent, self.kwargs["model"], self.kwargs.get("version"))


class Model(ModelPage):
    template = "console/model.html"

    def context(self) -> Context:
        model = versions.find(self.name).model
        few = models.DeployedModel.objects.select_related("endpoint").order_by("-pk")[:5]
        rows = model.versions.prefetch_related("aliases", Prefetch("deployed_models", few, "few"))
        rows = rows.order_by("-number")
        return {"model": model, "page": self.paged(rows, "number", "runtime", "description")}

    def do_delete(self) -> Done:
        versions.delete_model(self.name, "v1")
        return Done(f"{self.name.model_id} is deleted.", "/console/models")


class Version(ModelPage):
    template = "console/version.html"

    def context(self) -> Context:
        version = versions.find(self.name)
        inputs = version.signature["inputs"]
        recent = models.Endpoint.objects.filter(**self.parent._asdict()).order_by("-update_time")
        return {
            "version": version,
            "inputs": inputs[:SHOWN_INPUTS],
            "methods": list(version.signature["methods"].items()),
            "more_inputs": max(0, len(inputs) - SHOWN_INPUTS),
            "deployed": version.deployed_models.select_related("endpoint").order_by("-pk")[:20],
            "endpoint_ids": recent.values_list("endpoint_id", flat=True)[:50],
        }

    def do_deploy(self) -> Done:
        """A model that has traffic is replaced by a rollout, unless the member says otherwise."""
        fields = requests.EndpointId.read({"endpoint_id": self.field("endpoint")})
        endpoint_id = fields["endpoint_id"]
        place = self.parent, endpoint_id, "v1"
        rows = models.Endpoint.objects.filter(**self.parent._asdict(), endpoint_id=endpoint_id)
        if not (endpoint := rows.first()):
            endpoints.create(*place, {"display_name": endpoint_id})
        how = self.field("how") if endpoint and traffic.shares(endpoint.traffic_split) else "all"
        if how in ("rollout", "shadow"):
            rules = Rules(shadow=how == "shadow")
            started = rollouts.start(
                *place, version_name=self.name, values={}, replaces="", rules=rules
            )
            return Done(url=url(started))
        split = {traffic.NEW_MODEL: 100} if how == "all" else {}
        operation = deployments.deploy(*place, version_name=self.name, values={}, split=split)
        return Done(url=f"{url(operation)}?then=go")

    def do_alias(self) -> Done:
        body = requests.MergeVersionAliases.read({"version_aliases": [self.field("alias")]})
        version = versions.merge_aliases(self.name, body["version_aliases"])
        return Done("Its aliases are changed.", url(version))

    def do_delete(self) -> Done:
        versions.delete_version(self.name, "v1")
        return Done("The version is deleted.", url(str(self.name._replace(version=None))))
