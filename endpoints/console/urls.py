"""A resource's page is at /console/ and its name."""

from django.urls import URLPattern, re_path
from django.views import View

from endpoints.console.pages import protected
from endpoints.console.views import (
    access,
    assets,
    drift,
    endpoints,
    models,
    requests,
    rollouts,
    sessions,
    trying,
    work,
    workers,
)
from endpoints.names import ID

_PARENT = rf"projects/(?P<project>{ID})/locations/(?P<location>{ID})"
_ENDPOINT = rf"{_PARENT}/endpoints/(?P<endpoint>{ID})"
_MODEL = rf"{_PARENT}/models/(?P<model>{ID})"
_SUBJECT = rf"(?:/endpoints/(?P<endpoint>{ID})|/models/{ID})?"


def _page(path: str, view: type[View]) -> URLPattern:
    return re_path(rf"^console/{path}\Z", protected(view.as_view()))


urlpatterns = [
    _page("", endpoints.Endpoints),
    _page(_ENDPOINT, endpoints.Endpoint),
    _page(rf"{_ENDPOINT}/series", endpoints.Series),
    _page(rf"{_ENDPOINT}/logs", endpoints.Logs),
    _page(rf"{_ENDPOINT}/settings", endpoints.Settings),
    _page(rf"{_ENDPOINT}/try", trying.TryIt),
    _page(rf"{_ENDPOINT}/requests", requests.Requests),
    _page(rf"{_ENDPOINT}/drift", drift.Drift),
    _page(rf"{_ENDPOINT}/rollouts", rollouts.OfEndpoint),
    _page(rf"{_ENDPOINT}/rollouts/(?P<rollout>[0-9]+)", rollouts.Rollout),
    _page("rollouts", rollouts.Rollouts),
    _page("models", models.Models),
    _page("import", models.Import),
    _page(_MODEL, models.Model),
    _page(rf"{_MODEL}@(?P<version>[\w.-]+)", models.Version),
    _page("operations", work.Operations),
    _page(rf"{_PARENT}{_SUBJECT}/operations/(?P<operation>[0-9]+)", work.Operation),
    _page("jobs", work.Jobs),
    _page(rf"{_PARENT}/batchPredictionJobs/(?P<job>[0-9]+)", work.Job),
    _page("workers", workers.Workers),
    _page(r"workers/(?P<worker>[0-9]{1,18})", workers.Worker),
    _page("keys", access.Keys),
    _page("users", access.Users),
    _page("audit", access.Audit),
    _page("sign-in", sessions.SignIn),
    _page("sign-out", sessions.SignOut),
    _page(r"enter/(?P<secret>[\w-]+)", sessions.Enter),
    _page(r"static/(?P<file>(?:vendor/)?\w[\w.]*\.(?:css|js|svg))", assets.Asset),
    re_path(r"^console\Z", assets.to_console),
    _page(".*", assets.Missing),
]
