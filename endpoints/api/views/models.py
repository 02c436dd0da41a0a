"""Models and their versions."""

from functools import partial

from django.db.models import QuerySet
from rest_framework.request import Request
from rest_framework.response import Response

from endpoints.api import requests
from endpoints.api.base import View, started
from endpoints.api.listing import Listing, each
from endpoints.api.replies import VERSION_PREFETCH, show_version
from endpoints.api.uploads import by_table, upload
from endpoints.models import Version
from endpoints.names import DEFAULT_ALIAS, VersionName
from endpoints.services import versions

MODELS = Listing(
    "models",
    each(show_version),
    filters={"model": "model__model_id", "display_name": "model__display_name", "labels": "labels"},
    orders={name: f"model__{name}" for name in ("display_name", "create_time", "update_time")},
    default_order="model_id",
)
VERSIONS = Listing(
    "models",
    each(partial(show_version, numbered=True)),
    filters={"labels": "labels"},
    orders={name: name for name in ("create_time", "update_time")},
)
_BLANKS = {"display_name": "", "description": "", "version_description": "", "labels": {}}


def _versions() -> QuerySet[Version]:
    return Version.objects.select_related("model").prefetch_related(*VERSION_PREFETCH)


class Models(View):
    def get(self, request: Request, project: str, location: str, **_: str) -> Response:
        defaults = _versions().filter(
            model__project=project, model__location=location, aliases__name=DEFAULT_ALIAS
        )
        return Response(MODELS.page(defaults, request.query_params))


class Upload(View):
    def post(self, request: Request, **_: str) -> Response:
        return started(upload(self.parent, self.api_version, request.data))


class VersionView(View):
    @property
    def version_name(self) -> VersionName:
        return VersionName(self.parent, self.kwargs["model"], self.kwargs.get("version"))

    def shown(self, version: Version) -> Response:
        return Response(show_version(version, numbered=self.version_name.version is not None))


class Model(VersionView):
    def get(self, request: Request, **_: str) -> Response:
        return self.shown(versions.find(self.version_name))

    def patch(self, request: Request, **_: str) -> Response:
        mask = self.query("updateMask", "update_mask")
        fields, etag = requests.Model.read_update(request.data, mask, _BLANKS)
        return self.shown(versions.update(self.version_name, etag, *by_table(fields)))

    def delete(self, request: Request, **_: str) -> Response:
        return started(versions.delete_model(self.version_name, self.api_version))


class ListVersions(VersionView):
    def get(self, request: Request, **_: str) -> Response:
        rows = _versions().filter(model=versions.find(self.version_name).model)
        return Response(VERSIONS.page(rows, request.query_params))


class MergeVersionAliases(VersionView):
    def post(self, request: Request, **_: str) -> Response:
        aliases = requests.MergeVersionAliases.read(request.data)["version_aliases"]
        return self.shown(versions.merge_aliases(self.version_name, aliases))


class DeleteVersion(VersionView):
    def delete(self, request: Request, **_: str) -> Response:
        return started(versions.delete_version(self.version_name, self.api_version))
