"""Every role and scope against every route."""

import pytest
from django.urls import resolve

from endpoints.api.urls import urlpatterns
from endpoints.policies.access import Grant, Role
from endpoints.services import keys
from tests.support.installation import PARENT

EVERYONE = "project endpoint caller"
ALLOWED = {
    "GET models": "project",
    "POST models:upload": "",
    "GET models/m": "project",
    "PATCH models/m": "",
    "DELETE models/m": "",
    "GET models/m:listVersions": "project",
    "POST models/m:mergeVersionAliases": "",
    "DELETE models/m:deleteVersion": "",
    "GET endpoints": "project endpoint",
    "POST endpoints": "",
    "GET endpoints/e": EVERYONE,
    "GET endpoints/other": "project",
    "PATCH endpoints/e": "",
    "DELETE endpoints/e": "",
    "POST endpoints/e:deployModel": "",
    "POST endpoints/e:mutateDeployedModel": "",
    "PATCH endpoints/e:mutateDeployedModel": "",
    "POST endpoints/e:undeployModel": "",
    "GET endpoints/e/logs": "project endpoint",
    "POST endpoints/e:undo": "",
    "GET endpoints/e/requests": "project endpoint",
    "DELETE endpoints/e/requests": "",
    "GET endpoints/e/rollouts": "project endpoint",
    "POST endpoints/e/rollouts": "",
    "GET endpoints/e/rollouts/1": "project endpoint",
    "POST endpoints/e/rollouts/1:promote": "",
    "POST endpoints/e/rollouts/1:rollBack": "",
    "GET /v1/workers": "",
    "GET /v1/workers/worker": "",
    "POST /v1/workers/worker:drain": "",
    "POST /v1/workers/worker:resume": "",
    "POST /v1/ai/models/create": "",
    "GET /v1/ai/models/list": f"{EVERYONE} elsewhere",
    "GET /v1/ai/models/other/status": "project elsewhere",
    "POST /v1/ai/models/e/update_config": "",
    "POST /v1/ai/models/e/drop": "",
    "GET /v1/users": "",
    "POST /v1/users": "",
    "PATCH /v1/users/ana": "",
    "DELETE /v1/users/ana": "",
    "POST /v1/signInLinks": f"{EVERYONE} elsewhere",
    "GET /v1/audit": "",
    "GET /metrics": "",
    "PATCH /v1/keys/root": "",
    "GET operations": "project",
    "GET endpoints/e/operations/1": "project endpoint",
    "POST models/m/operations/1:wait": "project",
    "POST operations/1:cancel": "",
    "GET batchPredictionJobs": "project",
    "POST batchPredictionJobs": "",
    "GET batchPredictionJobs/1": "project",
    "DELETE batchPredictionJobs/1": "",
    "POST batchPredictionJobs/1:cancel": "",
    "GET /v1/addresses": f"{EVERYONE} elsewhere",
    "POST /storage/v1/b": "",
    "GET /storage/v1/b/bucket": "",
    "GET /storage/v1/b/bucket/o": "",
    "GET /download/storage/v1/b/bucket/o/name": "",
    "DELETE /storage/v1/b/bucket/o/name": "",
    "PUT /upload/storage/v1/b/bucket/o": "",
    "DELETE /v1/ai/models/e/drop": "",
    "GET /v1/keys": "",
    "POST /v1/keys": "",
    "DELETE /v1/keys/root": "",
    "POST /upload/storage/v1/b/bucket/o": "",
}
SCOPES = {
    "project": {"role": "viewer", "project": "default"},
    "endpoint": {"role": "viewer", "endpoints": ["e"]},
    "caller": {"role": "caller", "endpoints": ["e"]},
    "elsewhere": {"role": "viewer", "project": "other"},
}


UNSCOPED = {"viewer": {"role": "viewer"}, "any-caller": {"role": "caller"}}
FOR_ANY_KEY = ("GET /v1/addresses",)
FOR_ADMINS = ("/v1/audit", "/v1/keys", "/v1/users")


def new_key(api, name):
    return keys.create(name, **(SCOPES | UNSCOPED)[name])[1]


def unscoped_who_may(route):
    """A viewer reads all that is not for admins. A caller does what one of an endpoint may."""
    method, path = route.split()
    reads = (method == "GET" or ALLOWED[route]) and not path.startswith(FOR_ADMINS)
    looks_up = "caller" in ALLOWED[route] or path.endswith(("other", "other/status"))
    return ["viewer"] * bool(reads) + ["any-caller"] * looks_up


@pytest.mark.parametrize("route", ALLOWED)
def test_who_may(api, route, monkeypatch):
    monkeypatch.setattr("endpoints.metrics.render", bytes)  # It cannot run in a test's transaction.
    method, path = route.split()
    assert api.send(method, path, token="wrong").status_code == 401
    statuses = {
        name: api.send(method, path, token=new_key(api, name)).status_code
        for name in SCOPES | UNSCOPED
    }
    expected = ALLOWED[route].split() + unscoped_who_may(route)
    assert [name for name, status in statuses.items() if status != 403] == expected
    uploader = keys.issue_pass(Grant(Role.UPLOADER), 60)
    assert api.send(method, path, token=uploader).status_code == 403 or route in FOR_ANY_KEY
    assert set(statuses.values()) <= {200, 403, 404}


def test_no_route_or_method_is_left_out():
    routes = map(str.split, [*ALLOWED, "GET /readyz", "GET /openapi.json"])
    reached = {
        (method.lower(), resolve(path if path.startswith("/") else f"/v1/{PARENT}/{path}").func)
        for method, path in routes
    }
    assert reached == {
        (method, pattern.callback)
        for pattern in urlpatterns
        for method in ("get", "post", "put", "patch", "delete")
        if hasattr(pattern.callback.cls, method)
    }


def test_a_scoped_key_lists_only_its_endpoints(api):
    for name in ("e", "other"):
        api.create_endpoint(name)
    found = api("GET", "endpoints", None, new_key(api, "endpoint"))["endpoints"]
    assert [endpoint["displayName"] for endpoint in found] == ["e"]


def test_admin_keys_are_never_scoped_and_never_all_deleted(api):
    scoped = {"name": "x", "role": "admin", "project": "p"}
    assert "cannot be scoped" in api.error("POST", "/v1/keys", scoped)
    assert "last admin key" in api.error("DELETE", "/v1/keys/root")
    assert "secret" not in api("GET", "/v1/keys")["keys"][0]
