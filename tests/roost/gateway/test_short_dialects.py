"""How `/v1/models/NAME` and `/v2/models/NAME` find an endpoint, and who may use it."""

import pytest

from tests.support.installation import unique
from tests.support.models import save_toy
from tests.support.toys import ECHO

ROW = {"instances": [[ECHO, 0]]}


@pytest.fixture(scope="module")
def two_versions(roost, toy_folder, tmp_path_factory):
    """Version 1 answers 0, and has no traffic. Version 2 answers 5."""
    name = unique("e")
    for folder in (toy_folder, save_toy(tmp_path_factory.mktemp("toy"), offset=5)):
        roost.run_json("deploy", folder, "--endpoint", name)
    return name


def test_a_version_or_an_alias_pins_a_deployed_model(roost, two_versions):
    def ask(pin):
        return roost.http.post(
            f"{roost.url}/v1/models/{two_versions}{pin}:predict", json=ROW
        ).json()

    assert [ask(pin) for pin in ("", "/versions/01")] == [
        {"predictions": [5]},
        {"predictions": [0]},
    ]
    for version, expected in ((1, 0), (2, 5)):
        roost.call(
            "POST",
            f"models/{two_versions}@{version}:mergeVersionAliases",
            {"versionAliases": ["gold"]},
        )
        assert ask("/labels/gold") == {"predictions": [expected]}
    status = roost.call("GET", f"{roost.url}/v1/models/{two_versions}/labels/any")
    assert [each["version"] for each in status["model_version_status"]] == ["2", "1"]
    metadata = roost.call("GET", f"{roost.url}/v1/models/{two_versions}/versions/1/metadata")
    assert metadata["model_spec"] == {"name": two_versions, "signature_name": "", "version": "1"}
    inputs = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    assert [dim["size"] for dim in inputs["input"]["tensor_shape"]["dim"]] == ["-1", "2"]
    assert roost.call("GET", f"{roost.url}/v2/models/{two_versions}")["versions"] == ["1", "2"]


def test_a_version_that_is_deployed_twice_is_ambiguous(roost, toy_version):
    endpoint = roost.serve(toy_version)
    roost.deploy(endpoint, toy_version, split={})
    reply = roost.http.post(f"{roost.url}/v1/models/{endpoint}/versions/1:predict", json=ROW)
    assert (reply.status_code, "2 deployed models" in reply.json()["error"]) == (400, True)


def test_a_name_is_looked_up_in_the_keys_project(roost, two_versions, toy_folder):
    project = unique("p")
    roost.run_json("deploy", toy_folder, "--endpoint", two_versions, "--project", project)
    private = roost.create_endpoint()

    def key(*options):
        return roost.run_json("keys", "create", unique("k"), *options)["secret"]

    def ask(token, name=two_versions):
        reply = roost.client(token).post(f"{roost.url}/v1/models/{name}:predict", json=ROW)
        return reply.json()["predictions"] if reply.status_code == 200 else reply.status_code

    scoped, viewer = key("--project", project), key("--role", "viewer")
    assert [ask(scoped), ask(scoped, private), ask(scoped, "none")] == [[0], 404, 404]
    assert [ask(None), ask(None, "none"), ask(viewer), ask(key("--endpoint", private))] == [
        401,
        401,
        403,
        403,
    ]
    for path in ("v1/models/{}", "v1/models/{}/metadata", "v2/models/{}", "v2/models/{}/ready"):
        url = f"{roost.url}/{path.format(two_versions)}"
        assert [roost.client(each).get(url).status_code for each in (None, viewer)] == [401, 200]
    index = roost.client(scoped).post(f"{roost.url}/v2/repository/index").json()
    assert [each for each in index if each["name"] in (two_versions, private)] == [
        {"name": two_versions, "version": "1", "state": "READY"}
    ]


@pytest.mark.parametrize(
    ("method", "path", "status", "error"),
    [
        ("GET", "/v1/modelsa", 400, "Malformed request: GET /v1/modelsa"),
        ("GET", "/v1/models/a/", 400, "Malformed request: GET /v1/models/a/"),
        ("POST", "/v1/models/a", 400, "Malformed request: POST /v1/models/a"),
        (
            "POST",
            "/v1/models/a/versions/x:predict",
            400,
            "Malformed request: POST /v1/models/a/versions/x:predict",
        ),
        ("POST", "/v1/models/a%20b:predict", 404, "Servable not found for request: Latest(a b)"),
        ("GET", "/v2/models/a/infer", 405, "This call is a POST."),
        ("POST", "/v2/models/a/infer", 404, "Model a does not exist."),
    ],
)
def test_errors_are_plain_text(roost, method, path, status, error):
    reply = roost.http.request(method, roost.url + path, json=ROW)
    assert (reply.status_code, reply.json()) == (status, {"error": error})
    assert reply.headers["content-type"] == "application/json"
