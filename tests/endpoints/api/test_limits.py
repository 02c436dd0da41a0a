"""Control's limits. A count that is costly to reach is lowered."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from endpoints import batch_files
from endpoints.api.views import endpoints, operations
from endpoints.errors import ApiError
from endpoints.models import AuditRecord, Endpoint, LoggedRequest, LogLine, Operation
from endpoints.services import audit, request_log, users
from endpoints.services.operations import forget_old
from tests.support.installation import PARENT

MODEL = f"{PARENT}/models/m"


def new_endpoint(**fields):
    return "POST", "endpoints", {"displayName": "e", **fields}


def new_server(**spec):
    model = {"displayName": "m", "artifactUri": "file:///m"}
    return "POST", "models:upload", {"model": model | {"containerSpec": {"command": ["a"], **spec}}}


def new_deploy(**resources):
    deployed = {"model": MODEL, "dedicatedResources": {"minReplicaCount": 1, **resources}}
    return "POST", "endpoints/e:deployModel", {"deployedModel": deployed}


def new_job(uris=1):
    source = {"instancesFormat": "jsonl", "gcsSource": {"uris": ["gs://staging/a"] * uris}}
    output = {"predictionsFormat": "jsonl", "gcsDestination": {"outputUriPrefix": "gs://staging"}}
    job = {"displayName": "j", "model": MODEL, "inputConfig": source, "outputConfig": output}
    return "POST", "batchPredictionJobs", job


SIZES = {
    "id": (63, lambda n: ("POST", f"endpoints?endpointId={'a' * n}", {"displayName": "e"})),
    "labels": (64, lambda n: new_endpoint(labels={f"k{at}": "" for at in range(n)})),
    "timeout": (3600, lambda n: new_endpoint(clientConnectionConfig={"inferenceTimeout": f"{n}s"})),
    "words": (256, lambda n: new_server(args=["a"] * n)),
    "variables": (256, lambda n: new_server(env=[{"name": f"V{at}"} for at in range(n)])),
    "ports": (256, lambda n: new_server(ports=[{"containerPort": 8080}] * n)),
    "replicas": (256, lambda n: new_deploy(maxReplicaCount=n)),
    "URIs": (1000, new_job),
    "terms": (32, lambda n: ("GET", "endpoints?filter=" + "+AND+".join(["labels:a"] * n))),
}


@pytest.fixture
def api(api):
    api.upload("m")
    api.create_endpoint("e")
    return api


@pytest.mark.parametrize("what", SIZES)
def test_a_request_may_reach_a_limit_and_not_pass_it(api, what):
    most, request = SIZES[what]
    assert [api.send(*request(size)).status_code for size in (most + 1, most)] == [400, 200]


@pytest.mark.parametrize(
    ("limit", "most", "call", "status"),
    [
        ("batches.MAX_ACTIVE_JOBS", 2, lambda _: new_job(), 429),
        ("operations.MAX_PENDING", 2, lambda _: new_server(), 429),
        ("deployments.MAX_DEPLOYED_MODELS", 2, lambda _: new_deploy(), 400),
        ("keys.MAX_KEYS", 3, lambda n: ("POST", "/v1/keys", {"name": n, "role": "caller"}), 400),
    ],
)
def test_there_are_only_so_many(api, monkeypatch, limit, most, call, status):
    monkeypatch.setattr(f"endpoints.services.{limit}", most)
    assert [api.send(*call(name)).status_code for name in "abc"] == [200, 200, status]


def test_a_page_of_a_list_or_of_a_log(api):
    Endpoint.objects.bulk_create(
        Endpoint(project="p", location="l", endpoint_id=at) for at in range(1001)
    )
    page = api.send("GET", "/v1/projects/p/locations/l/endpoints?pageSize=2000").json()
    assert (len(page["endpoints"]), "nextPageToken" in page) == (1000, True)
    fields = {
        "endpoint": Endpoint.objects.get(endpoint_id="e"),
        "replica_id": 1,
        "time": timezone.now(),
    }
    LogLine.objects.bulk_create(LogLine(text=str(at), **fields) for at in range(1001))
    lines = api.send("GET", "endpoints/e/logs").json()["lines"]
    assert (len(lines), lines[0]["text"]) == (endpoints.LOG_PAGE_LINES, "1")


def test_a_wait_is_cut_short(api, monkeypatch):
    monkeypatch.setattr(operations, "MAX_WAIT_S", 0.01)
    name = api.start_upload("slow").name
    assert not api("POST", f"/v1/{name}:wait", {"timeout": "3000s"})["done"]
    assert not api("GET", f"/ui/{name}")["done"]


def test_an_ended_operation_is_kept_for_thirty_days(api):
    pending = api.start_upload("slow")
    for days, left in [(29, 3), (31, 1)]:
        Operation.objects.update(update_time=timezone.now() - timedelta(days))
        forget_old()
        assert Operation.objects.count() == left
    assert Operation.objects.get() == pending


def test_the_audit_record_drops_its_oldest(api, monkeypatch):
    monkeypatch.setattr(audit, "MAX_RECORDS", 3)
    for days in (1, 401, 399, 0):
        audit.record("Test", str(days))
        AuditRecord.objects.filter(subject=days).update(time=timezone.now() - timedelta(days))
    audit.forget_old()
    assert sorted(AuditRecord.objects.values_list("subject", flat=True)) == ["0", "399"]


@pytest.mark.parametrize(("limit", "most"), [("MAX_ENTRIES", 2), ("MAX_BYTES", 25)])
def test_a_request_log_drops_its_oldest(api, monkeypatch, limit, most):
    monkeypatch.setattr(request_log, limit, most)
    fields = {"endpoint": Endpoint.objects.get(), "time": timezone.now(), "seconds": 0, "size": 10}
    LoggedRequest.objects.bulk_create(
        LoggedRequest(status=status, headers={}, **fields) for status in range(4)
    )
    request_log.forget_old()
    assert sorted(LoggedRequest.objects.values_list("status", flat=True)) == [2, 3]


def test_the_files_of_a_job(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_files, "MAX_FILES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    assert len(batch_files.gather([f"file://{tmp_path}/[ab]"])) == 2
    with pytest.raises(ApiError, match="at most 2 input files"):
        batch_files.gather([f"file://{tmp_path}/[ab]", f"file://{tmp_path}/c"])


def test_an_address_has_only_so_many_tries_at_any_names(api, settings):
    def status(name, address):
        with pytest.raises(ApiError) as refusal:
            users.by_password(name, "wrong", address)
        return refusal.value.http_status

    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    assert [status(str(number), "here") for number in range(51)] == [403] * 50 + [429]
    assert status("0", "there") == 403


@pytest.mark.parametrize(
    ("value", "cause"),
    [(rb'"a\ud800b"', "surrogate"), (rb'{"\udc00": 1}', "surrogate"), (b"1e999", "too large")],
)
def test_json_that_could_not_be_shown_again_is_refused(api, client, value, cause):
    body = json.dumps(new_job()[2]).encode()[:-1] + b', "modelParameters": [%s]}' % value
    key = {"Authorization": f"Bearer {api.token}"}
    reply = client.post(f"/v1/{PARENT}/batchPredictionJobs", body, "application/json", headers=key)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]
    assert api("GET", "batchPredictionJobs") == {"batchPredictionJobs": []}
