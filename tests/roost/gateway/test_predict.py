"""Each test runs through both fronts: a chunked body is never for the quick one."""

import gzip
import json
import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import toys
from tests.support.installation import PARENT
from tests.support.models import table

ROW = {"instances": [[1, 2, 3]]}
PIN = "X-Vertex-AI-Deployed-Model-Id"


@pytest.fixture(params=["quick", "general"])
def post(request, roost):
    def post(path, body, client=roost.http, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        content = body if request.param == "quick" else iter([body])
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return client.post(f"endpoints/{path}", content=content, headers=headers)

    return post


def test_predict(roost, post, classifier, classifier_endpoint, classifier_version):
    x, _ = table(width=3, rows=20_000)
    reply = post(f"{classifier_endpoint}:predict", {"instances": x.round(2).tolist()})
    assert reply.json() == {
        "predictions": classifier.predict(x.round(2)).tolist(),
        "deployedModelId": roost.deployed_model(classifier_endpoint)["id"],
        "model": classifier_version.partition("@")[0],
        "modelDisplayName": "model",
        "modelVersionId": "1",
    }


def test_raw_predict(roost, post, classifier, classifier_endpoint, classifier_version):
    reply = post(f"{classifier_endpoint}:rawPredict", ROW)
    assert reply.json() == {"predictions": classifier.predict(ROW["instances"]).tolist()}
    assert {k: v for k, v in reply.headers.items() if k.startswith("x-vertex")} == {
        "x-vertex-ai-endpoint-id": classifier_endpoint,
        "x-vertex-ai-deployed-model-id": roost.deployed_model(classifier_endpoint)["id"],
        "x-vertex-ai-model": classifier_version.partition("@")[0],
        "x-vertex-ai-model-version-id": "1",
    }


def test_bad_requests_leave_their_neighbours_alone(post, classifier, classifier_endpoint):
    x, _ = table(width=3, rows=600)

    def ask(number):
        rows = x[number * 3 : number * 3 + 1 + number % 3].tolist()
        method = ("predict_proba", "decision_function")[number % 2]
        if number % 10 == 0:
            rows[-1][2] = None
        body = {"instances": rows, "parameters": {"method": method}}
        reply = post(f"{classifier_endpoint}:predict", body)
        if number % 10:
            np.testing.assert_allclose(
                reply.json()["predictions"], getattr(classifier, method)(rows)
            )
        else:
            cause = "the model refused it (ValueError: Input contains NaN)"
            assert reply.status_code == 400
            assert reply.json() == {"error": f"instances[{len(rows) - 1}][2]: {cause}"}

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(ask, range(200)))


def test_googles_clients_get_googles_form_of_error(post, classifier_endpoint):
    reply = post(f"{classifier_endpoint}:predict?%24alt=json", {"instances": [[1]]})
    message = "instances[0]: expected 3 values, got 1"
    assert reply.json() == {
        "error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
    }


def test_a_models_exception_is_the_callers_400(post, toy_endpoint):
    reply = post(f"{toy_endpoint}:predict", {"instances": [[toys.RAISE, 1]]})
    assert reply.status_code == 400
    assert "instances[0]: the model refused it (ZeroDivisionError" in reply.text


def test_traffic_follows_the_split_at_once_unless_pinned(roost, post, classifier_version):
    endpoint = roost.create_endpoint()
    first = roost.deploy(endpoint, classifier_version, split={})
    assert post(f"{endpoint}:predict", ROW).json()["error"]["status"] == "FAILED_PRECONDITION"
    second = roost.deploy(endpoint, classifier_version, {first: 80, "0": 20})

    def answered_by(**headers):
        return post(f"{endpoint}:predict", ROW, **headers).json()["deployedModelId"]

    assert 50 < Counter(answered_by() for _ in range(500))[second] < 150  # Over five sigma.
    for chosen, other in [(first, second), (second, first)] * 5:
        roost.set_split(endpoint, {chosen: 100, other: 0})
        assert answered_by() == chosen
        assert answered_by(**{PIN: other}) == other
    assert post(f"{endpoint}:predict", ROW, **{PIN: "7"}).status_code == 404


def test_keys(roost, post, classifier_endpoint, toy_endpoint):
    path, keys = f"{classifier_endpoint}:predict", f"{roost.url}/v1/keys"
    scope = {"role": "caller", "endpoints": [classifier_endpoint]}
    secret = roost.call("POST", keys, {"name": "scoped", **scope})["secret"]
    with roost.client() as nobody, roost.client(secret) as caller:
        assert post(path, ROW, nobody).status_code == 401
        assert post("absent:predict", ROW, nobody).status_code == 401
        assert post(path, ROW, nobody, x_goog_api_key=secret).status_code == 200
        assert post(path, ROW, caller).status_code == 200
        assert post(f"{toy_endpoint}:predict", ROW, caller).status_code == 403
        assert post("absent:predict", ROW, caller).status_code == 403
        assert post("absent:predict", ROW).status_code == 404
        roost.call("DELETE", f"{keys}/scoped")
        assert post(path, ROW, caller).status_code == 401


def test_a_public_endpoint_is_public_for_inference_alone(roost, post, classifier_version):
    endpoint = roost.serve(classifier_version, public=True)
    with roost.client() as nobody:
        assert post(f"{endpoint}:predict", ROW, nobody).status_code == 200
        assert nobody.get(f"endpoints/{endpoint}").status_code == 401
        roost.call("PATCH", f"endpoints/{endpoint}", {}, updateMask="public")
        assert post(f"{endpoint}:predict", ROW, nobody).status_code == 401


def test_a_callers_deadline(roost, post, toy_endpoint):
    path, body = f"{toy_endpoint}:predict", {"instances": [[toys.SLEEP, 0.5]]}
    assert post(path, body, x_server_timeout="0.1").json()["error"]["status"] == "DEADLINE_EXCEEDED"
    assert post(path, body, x_server_timeout="nan").status_code == 400
    assert post(path, body, x_server_timeout="20").status_code == 200
    assert roost.deployed_model(toy_endpoint)["replicas"][0]["restarts"] == 0


def test_gzip(post, classifier_endpoint):
    path, body = f"{classifier_endpoint}:predict", json.dumps(ROW).encode()
    members = gzip.compress(body[:9]) + gzip.compress(body[9:])
    reply = post(path, members, content_encoding="gzip")
    assert reply.headers["content-encoding"] == "gzip"
    assert reply.json() == post(path, body).json()
    for broken in (body, members[:-4]):
        assert "not valid gzip" in post(path, broken, content_encoding="gzip").text
    assert post(path, body, content_encoding="br").status_code == 415


@pytest.mark.parametrize("zipped", [False, True])
def test_the_body_limit_counts_inflated_bytes(post, classifier_endpoint, zipped):
    for size, status in [(32 << 20, 200), ((32 << 20) + 1, 413)]:
        body = json.dumps(ROW).encode().ljust(size)
        encoding = "gzip" if zipped else "identity"
        body = gzip.compress(body, 1) if zipped else body
        reply = post(f"{classifier_endpoint}:predict", body, content_encoding=encoding)
        assert reply.status_code == status


def test_https_at_the_address_that_the_endpoint_gives(roost, post, classifier_endpoint):
    address = roost.call("GET", f"endpoints/{classifier_endpoint}")["dedicatedEndpointDns"]
    context = ssl.create_default_context(cafile=roost.home / "tls/ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    options = {"headers": roost.http.headers, "verify": context, "trust_env": False}
    with httpx.Client(base_url=f"https://{address}/v1beta1/{PARENT}/", **options) as secure:
        assert post(f"{classifier_endpoint}:predict", ROW, secure).status_code == 200


def test_metrics(roost, post, classifier_version):
    endpoint = roost.serve(classifier_version)
    for body in (ROW, ROW, {}):
        post(f"{endpoint}:predict", body)
    assert httpx.get(f"{roost.url}/metrics", trust_env=False).status_code == 401
    found = {
        (sample.name, sample.labels.get("code")): sample.value
        for family in text_string_to_metric_families(roost.http.get(f"{roost.url}/metrics").text)
        for sample in family.samples
        if sample.labels.get("endpoint", "").endswith(endpoint)
    }
    assert found["roost_requests_total", "200"] == 2
    assert found["roost_requests_total", "400"] == 1
    assert found["roost_request_seconds_count", None] == 3
    assert (found["roost_open_requests", None], found["roost_replicas", None]) == (0, 1)
