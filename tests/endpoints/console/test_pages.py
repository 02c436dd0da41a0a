"""Who may see and do what, and what each page costs."""

import json
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import resolve
from django.utils import timezone

from endpoints.console.urls import urlpatterns
from endpoints.models import (
    Endpoint,
    Key,
    LoggedRequest,
    Operation,
    Rollout,
    SignInLink,
    Version,
    Worker,
)
from endpoints.policies import passes
from endpoints.services import keys, users
from tests.support.installation import PARENT

PASSWORD = "correct horse"
SCOPES = {
    "all": {"role": "viewer"},
    "project": {"role": "viewer", "project": "default"},
    "endpoint": {"role": "viewer", "endpoints": ["e"]},
    "caller": {"role": "caller", "endpoints": ["e"]},
    "elsewhere": {"role": "viewer", "project": "other"},
}
READERS, E = "all project endpoint", f"{PARENT}/endpoints/e"
ALLOWED = {
    "": f"{READERS} caller elsewhere",
    E: f"{READERS} caller",
    f"{E}/try": "caller",
    **{
        f"{E}/{tab}": READERS
        for tab in ["series", "logs", "settings", "requests", "drift", "rollouts"]
    },
    f"{E}/rollouts/{{rollout}}": READERS,
    "{operation}": READERS,
    "rollouts": f"{READERS} elsewhere",
    **dict.fromkeys(["models", "operations", "jobs"], "all project elsewhere"),
    **dict.fromkeys([f"{PARENT}/models/m", f"{PARENT}/models/m@1", "{job}"], "all project"),
    **dict.fromkeys(["workers", "workers/{worker}"], "all"),
    **dict.fromkeys(["import", "keys", "users", "audit"], ""),
}


def fill(api, name):
    api.upload(name)
    api.create_endpoint(name)
    api.deploy(name, name, "1", {"0": 100})
    api("POST", f"endpoints/{name}/rollouts", {"deployedModel": {"model": f"{PARENT}/models/m"}})
    api.settle()
    return api.start_job(name)


@pytest.fixture
def names(api):
    api.upload("m")
    return {
        "job": fill(api, "e"),
        "rollout": Rollout.objects.get().rollout_id,
        "operation": Operation.objects.filter(kind="DeployModel").first().name,
        "worker": Worker.objects.get().pk,
    }


def signed_in(secret, **options):
    client = Client(**options)
    assert client.get(f"/console/enter/{users.new_link(secret.encode())}").url == "/console/"
    return client


def test_who_may(api, names):
    clients = {name: signed_in(keys.create(name, **scope)[1]) for name, scope in SCOPES.items()}
    admin, reached = signed_in(api.token), set()
    for path, allowed in ALLOWED.items():
        url = f"/console/{path.format(**names)}"
        reached.add(resolve(url).func)
        assert Client().get(url).url.startswith("/console/sign-in?next="), path
        assert admin.get(url).status_code == 200, path
        for name, client in clients.items():
            assert client.get(url).status_code == (200 if name in allowed.split() else 403), (
                path,
                name,
            )
            may_post = (path, name) == (f"{E}/try", "caller")
            assert client.post(url, {"do": "pass"}).status_code == (200 if may_post else 403)
    left = {resolve(f"/console{p}").func for p in ("", "/x", "/sign-in", "/sign-out", "/enter/x")}
    left.add(resolve("/console/static/console.js").func)
    assert reached | left == {pattern.callback for pattern in urlpatterns}


def test_a_list_shows_only_what_is_in_scope(api, names):
    fill(api, "hidden")
    for scope, pages in {"endpoint": ["", "rollouts"], "elsewhere": ["", "models", "jobs"]}.items():
        client = signed_in(keys.create(scope, **SCOPES[scope])[1])
        assert not any(b"/hidden" in client.get(f"/console/{page}").content for page in pages)
    assert b"/hidden" in signed_in(api.token).get("/console/").content


def test_every_page_costs_the_same_queries_however_much_there_is(api, names):
    def queries(path):
        with CaptureQueriesContext(connection) as captured:
            admin.get(f"/console/{path.format(**names)}")
        return len(captured)

    admin = signed_in(api.token)
    before = {path: queries(path) for path in ALLOWED}
    for number in range(3):
        fill(api, f"more-{number}")
        api.upload("m", add=True)
        api.deploy("e", "m", str(number + 10))
    assert {path: queries(path) for path in ALLOWED} == before


def test_lists_search_and_page(api):
    for number in range(30):
        api.create_endpoint(f"e{number}", displayName="odd" if number % 2 else "even")
    admin = signed_in(api.token)

    def listed(**query):
        return len(re.findall(r"/endpoints/e\d+", admin.get("/console/", query).text))

    assert [listed(), listed(page=2), listed(page="x"), listed(q="odd e1"), listed(q="\0%")] == [
        25,
        5,
        25,
        6,
        0,
    ]


def test_an_operation_links_to_its_subject_only_while_that_exists(api):
    api.create_endpoint("e")
    admin, page = signed_in(api.token), f"/console/{Operation.objects.get().name}"
    assert f'href="/console/{E}"' in admin.get(page).text
    api("DELETE", "endpoints/e")
    for shown in (admin.get(page).text, admin.get(page, {"then": ""}).text):
        assert "e no longer exists" in shown
        assert f'href="/console/{E}"' not in shown


def test_the_display_name_leads_where_the_id_was_made_up(api):
    api("POST", "endpoints", {"displayName": "Churn"})
    made_up = Endpoint.objects.get().endpoint_id
    api.create_endpoint("chosen", displayName="Other")
    admin = signed_in(api.token)
    listed = admin.get("/console/").text
    assert re.search(rf">Churn</a>\s*<small>{made_up}", listed)
    assert re.search(r">chosen</a>\s*<small>Other", listed)
    assert "<td>Churn<" in admin.get("/console/operations").text


def test_a_link_signs_in_once_and_lasts_no_longer_than_its_key(api):
    secret = keys.create("k", "viewer")[1]
    used, old = (f"/console/enter/{users.new_link(secret.encode())}" for _ in range(2))
    client = Client()
    assert (client.head(used).status_code, client.get(used).status_code) == (405, 302)
    link = SignInLink.objects.get()
    SignInLink.objects.update(time=link.time - timedelta(minutes=11))
    assert [Client().get(url).status_code for url in (used, old)] == [403, 403]
    assert client.get("/console/").status_code == 200
    Key.objects.filter(name="k").delete()
    assert client.get("/console/").status_code == 302


def test_passwords_are_throttled_and_a_new_one_ends_sessions(api, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    assert "too common" in api.error(
        "POST", "/v1/users", {"name": "ana", "role": "viewer", "password": "password"}
    )
    api("POST", "/v1/users", {"name": "ana", "role": "viewer", "password": PASSWORD})
    client = Client()

    def sign_in(password, **more):
        return client.post("/console/sign-in", {"name": "ana", "password": password, **more})

    assert sign_in(PASSWORD, next="//elsewhere.example/console/").url == "/console/"
    api("PATCH", "/v1/users/ana", {"password": f"{PASSWORD}!"})
    assert client.get("/console/").status_code == 302
    assert [sign_in("wrong").status_code for _ in range(11)] == [403] * 10 + [429]
    assert sign_in(f"{PASSWORD}!").status_code == 429


def test_a_change_needs_the_pages_own_token(api):
    client = signed_in(api.token, enforce_csrf_checks=True)
    page = client.get("/console/keys", secure=True)
    assert "default-src 'self'" in page["Content-Security-Policy"]
    assert all(cookie["secure"] and cookie["httponly"] for cookie in page.cookies.values())
    token = re.search(r'name="csrf-token" content="(\w+)"', page.text)[1]
    form, own = {"do": "create", "name": "k", "role": "caller"}, {"X-CSRFToken": token}
    for headers, status in [({}, 403), (own | {"Origin": "null"}, 403), (own, 200)]:
        assert client.post("/console/keys", form, headers=headers).status_code == status


def test_a_pass_does_only_what_it_was_issued_for(api, names):
    admin = signed_in(api.token)
    uploader, caller = (
        admin.post(f"/console/{p}", {"do": "pass"}).text for p in ("import", f"{E}/try")
    )
    upload = "/upload/storage/v1/b/{}/o?uploadType=media&name=a/b"
    calls = [("POST", upload.format("roost-uploads")), ("POST", upload.format("other"))]
    calls += [("GET", "endpoints/e"), ("GET", "models"), ("POST", "/v1/signInLinks")]
    expired = keys.issue_pass(Key.objects.get().grant, -1)
    assert [
        [api.send(*call, {}, each).status_code for call in calls]
        for each in (uploader, caller, expired, caller[:-1])
    ] == [
        [200, 403, 403, 403, 403],
        [403, 403, 200, 403, 403],
        [401] * 5,
        [401] * 5,
    ]


@pytest.mark.parametrize(("page", "life_s"), [("import", 6 * 3600), (f"{E}/try", 60)])
def test_a_pass_expires(api, names, page, life_s):
    client, before = signed_in(api.token), timezone.now().timestamp()
    issued = client.post(f"/console/{page}", {"do": "pass"}).text.encode()
    assert passes.read(issued, keys.signing_secret(), before + life_s - 1)
    assert not passes.read(issued, keys.signing_secret(), timezone.now().timestamp() + life_s + 1)


def test_a_form_that_is_out_of_date_changes_nothing(api, names):
    admin, url = signed_in(api.token), f"/console/{E}/settings"
    form = json.loads(re.search(r"hx-vals='(.*?)'", admin.get(url).text)[1])
    form |= {"display_name": "e", "timeout_s": 60, "request_log_days": 7, "public": "on"}
    assert [admin.post(url, form).status_code for _ in range(2)] == [302, 409]


def test_a_caller_sees_none_of_the_training_values(api, names):
    inputs = [{"name": "email", "dtype": "string", "categories": ["ann@example.com"]}]
    Version.objects.update(signature={"layout": "columns", "inputs": inputs, "methods": {}})
    caller = signed_in(keys.create("k", **SCOPES["caller"])[1])
    for url in (f"/console/{E}", f"/console/{E}/try"):
        assert ["ann@" in each.get(url).text for each in (caller, signed_in(api.token))] == [
            False,
            True,
        ]


def drift_after(api, *entries):
    """Against fifty rows of 5, answered by 1. Each entry is a request and what else to log."""
    endpoint, now = Endpoint.objects.get(endpoint_id="e"), timezone.now()
    plain = {"status": 200, "seconds": 0, "headers": {}, "size": 1, "time": now}
    older = {"time": now - timedelta(minutes=90)}
    LoggedRequest.objects.bulk_create(
        LoggedRequest(
            endpoint=endpoint,
            request=json.dumps(request).encode(),
            **plain | {"reply": b'{"predictions": [1]}'} | fields,
        )
        for request, fields in [*[({"instances": [[5]]}, older)] * 50, *entries]
    )
    shown = signed_in(api.token).get(f"/console/{E}/drift?against=hour").context
    return shown["rows"][1], [shift["size"] for shift in shown["shifts"]]


@pytest.mark.parametrize(
    ("newest", "rows_each", "size", "rows"),
    [(1000, 1, 1, 1000), (40, 50, 1, 2000), (40, 1, 52_000, 40)],
    ids=["requests", "rows", "bytes"],
)
def test_drift_takes_only_the_newest_of_the_log(api, names, newest, rows_each, size, rows):
    changed, same = (({"instances": [[n]] * rows_each}, {"size": size}) for n in (0, 5))
    assert drift_after(api, *[changed] * 200, *[same] * newest) == (rows, ["small", "small"])


def test_another_methods_answers_are_not_drift(api, names):
    plain, other = {"instances": [[5]]}, {"reply": b'{"predictions": [-7.5]}'}
    by_body = plain | {"parameters": {"method": "decision_function"}}, other
    by_header = plain, other | {"headers": {"x-roost-method": "decision_function"}}
    assert drift_after(api, *[(plain, {}), by_body, by_header] * 40) == (120, ["small", "small"])


@pytest.mark.parametrize(("against", "rows"), [("half", [50, 50]), ("hour", [60, 40])])
def test_drift_compares_the_newer_requests_with_the_older(api, names, against, rows):
    log = Endpoint.objects.get(endpoint_id="e").requests
    for minutes_ago, value in [(90, 0)] * 60 + [(1, 5)] * 40:
        time, request = timezone.now() - timedelta(minutes=minutes_ago), {"instances": [[value]]}
        fields = {"time": time, "status": 200, "seconds": 0, "headers": {}, "size": 1}
        log.create(request=json.dumps(request).encode(), reply=b'{"predictions": [1]}', **fields)
    shown = signed_in(api.token).get(f"/console/{E}/drift?against={against}").context
    assert shown["rows"] == rows
    assert [shift["size"] for shift in shown["shifts"]] == ["large", "small"]
    assert shown["shifts"][0]["name"] == "x"
