"""Every role and scope against every call that a gateway answers, taken from its own tables."""

import re

import grpc
import pytest
from google.protobuf import json_format
from hypothesis import find
from hypothesis import strategies as st

from roost.gateway import targets
from roost.gateway.grpc import resources
from roost.gateway.grpc.messages import VERSIONS, kind_of
from roost.gateway.grpc.services import services
from tests.support.installation import PARENT, unique
from workers.dialects.tfserving.protos import messages
from workers.dialects.verbs import VERBS

CALLERS = {"caller", "project's caller", "endpoint's caller"}
VIEWERS = {"viewer", "project's viewer", "endpoint's viewer"}
ELSEWHERE = {"other project's caller", "other project's viewer"}
"""In a short dialect, the name is looked for in their own project, where it is not found."""

ANSWERS = {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}


@pytest.fixture(scope="module")
def tokens(roost, classifier_endpoint):
    scopes = {
        "": {},
        "project's ": {"project": "default"},
        "endpoint's ": {"endpoints": [classifier_endpoint]},
        "other project's ": {"project": "other"},
        "other endpoint's ": {"endpoints": ["other"]},
    }
    keys = {
        whose + role: {"name": unique("k"), "role": role, **scope}
        for whose, scope in scopes.items()
        for role in ("caller", "viewer")
    }
    url = f"{roost.url}/v1/keys"
    yield {name: roost.call("POST", url, key)["secret"] for name, key in keys.items()}
    for key in keys.values():
        roost.call("DELETE", f"{url}/{key['name']}")


def http_calls(name):
    """The method and path of each, and the keys that may make it."""
    patterns = {each for each in vars(targets).values() if isinstance(each, re.Pattern)}
    assert patterns == {targets._VERTEX, targets._INVOKE}
    verbs = re.search(r":\(([\w|]+)\)", targets._VERTEX.pattern)[1].split("|")
    endings = "/chat/completions", "/invoke/predict", "/deployedModels/1/invoke"
    for ending in (*(f":{verb}" for verb in verbs), *endings):
        yield "POST", f"/v1beta1/{PARENT}/endpoints/{name}{ending}", CALLERS
    yield "GET", f"/v1/{PARENT}/endpoints/{name}/invoke/health", CALLERS
    for method, pattern in (verb.request.split() for verb in VERBS.values() if verb.request):
        pattern = re.sub(r"\(\?P<model>.*?\)", name, pattern)
        path = find(st.from_regex(pattern, fullmatch=True), lambda path: "%" not in path)
        yield method, path, CALLERS if method == "POST" else CALLERS | VIEWERS


def test_who_may_call_a_model(roost, tokens, classifier_endpoint):
    def status(method, path, token):
        body = {"model": classifier_endpoint} if method == "POST" else None
        key = {"Authorization": f"Bearer {token}"}
        return roost.http.request(method, roost.url + path, json=body, headers=key).status_code

    for method, path, allowed in http_calls(classifier_endpoint):
        assert status(method, path, "wrong") == 401, path
        found = {name: status(method, path, token) for name, token in tokens.items()}
        assert {found.pop(name) for name in allowed} == {status(method, path, roost.token)}, path
        assert status(method, path, roost.token) not in (401, 403), path
        for name, refusal in found.items():
            assert refusal in ((403, 404) if name in ELSEWHERE else (403,)), (path, name)


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/v1/models"), ("POST", "/v2/repository/index")]
)
def test_who_sees_a_model_in_a_list(roost, tokens, classifier_endpoint, method, path):
    def sees(token):
        key = {"Authorization": f"Bearer {token}"}
        return classifier_endpoint in roost.http.request(method, roost.url + path, headers=key).text

    everyone = tokens | {"stranger": "wrong"}
    assert {name for name, token in everyone.items() if sees(token)} == CALLERS | VIEWERS


def grpc_call(service, method, name):
    """A request about the endpoint or in its project, and the keys that may make it."""
    *_, version, kind = service.split(".")
    endpoint = f"{PARENT}/endpoints/{name}"
    if service.startswith("tensorflow"):
        request = messages.Addressed(model_spec={"name": name})
        return request, CALLERS | VIEWERS if method.startswith("Get") else CALLERS
    if kind == "PredictionService":
        return kind_of("RawPredictRequest")(endpoint=endpoint), CALLERS
    rest = (resources._SERVICES.get(kind) or resources._OPERATIONS)[method]
    subject = {
        "ModelService": f"{PARENT}/models/absent",
        "EndpointService": endpoint,
        "JobService": f"{PARENT}/batchPredictionJobs/1",
        "Operations": f"{PARENT}/operations/1",
    }[kind]
    fields = PARENT if rest.subject == "parent" or method == "ListOperations" else subject
    for field in reversed(rest.subject.split(".")):
        fields = {field: fields}
    own = (
        (f"{method}Request", version)
        if version in VERSIONS
        else (f"google.{version}.{method}Request",)
    )
    allowed = (
        {"viewer", "project's viewer"} if method.startswith(("Get", "List", "Wait")) else set()
    )
    if method == "GetEndpoint":
        allowed = CALLERS | VIEWERS
    elif method == "ListEndpoints":  # Each is shown its own.
        allowed = VIEWERS | {"other endpoint's viewer"}
    return json_format.ParseDict(fields, kind_of(*own)()), allowed


def test_who_may_call_by_grpc(roost, tokens, classifier_endpoint):
    trusted = grpc.ssl_channel_credentials((roost.home / "tls/ca.pem").read_bytes())
    address = roost.call("GET", f"{roost.url}/v1/addresses")["grpc"]
    every = [(s, method) for s, methods in services(None, None).items() for method in methods]
    with grpc.secure_channel(address, trusted, [("grpc.enable_http_proxy", 0)]) as channel:
        for service, method in every:
            request, allowed = grpc_call(service, method, classifier_endpoint)
            call = channel.unary_stream(f"/{service}/{method}")
            replies = {
                name: call(request.SerializeToString(), metadata=[("authorization", token)])
                for name, token in (tokens | {"stranger": "wrong"}).items()
            }
            found = {name: status_of(reply) for name, reply in replies.items()}
            assert found.pop("stranger") == "UNAUTHENTICATED", method
            assert {found.pop(name) for name in allowed} <= ANSWERS, (service, method)
            for name, refusal in found.items():
                may_look = name in ELSEWHERE and service.startswith("tensorflow")
                assert refusal == "PERMISSION_DENIED" or (may_look and refusal == "NOT_FOUND")


def status_of(replies):
    try:
        list(replies)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"
