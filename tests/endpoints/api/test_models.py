from urllib.parse import urlencode

import pytest

from endpoints.models import Version
from tests.support.installation import PARENT


def aliases(api):
    return [version["versionAliases"] for version in api("GET", "models/m:listVersions")["models"]]


def listed(api, **query):
    page = api("GET", f"models?{urlencode(query)}")
    return [model["name"].rpartition("/")[2] for model in page["models"]], page.get("nextPageToken")


def test_a_signatures_methods_keep_their_order_since_the_first_is_the_default(api):
    api.upload("m")
    methods = ["serving_default", "predict_proba", "predict"]
    signature = Version.objects.get().signature | {"methods": {name: [] for name in methods}}
    Version.objects.update(signature=signature)
    assert list(api("GET", "models/m")["signature"]["methods"]) == methods


def test_versions_and_aliases(api):
    api.upload("m")
    api.upload("m", add=True, versionAliases=["canary"])
    assert aliases(api) == [["default"], ["canary"]]
    assert api("GET", "models/m")["name"] == f"{PARENT}/models/m"
    assert api("GET", "models/m%40canary")["name"] == f"{PARENT}/models/m@2"
    api("POST", "models/m@2:mergeVersionAliases", {"versionAliases": ["default", "-canary"]})
    assert aliases(api) == [[], ["default"]]
    removal = {"versionAliases": ["-default"]}
    assert "cannot be removed" in api.error("POST", "models/m:mergeVersionAliases", removal)
    assert "default version" in api.error("DELETE", "models/m@2:deleteVersion")
    assert "whole model" in api.error("DELETE", "models/m@1")


def test_a_versions_number_is_never_reused(api):
    api.upload("m")
    api.upload("m", add=True)
    assert api("DELETE", "models/m@2:deleteVersion")["response"]["@type"].endswith("protobuf.Empty")
    api.upload("m", add=True)
    assert [v["versionId"] for v in api("GET", "models/m:listVersions")["models"]] == ["1", "3"]


def test_a_patch_changes_only_its_mask(api):
    api.upload("m", description="old", labels={"a": "1"})
    whole = api("GET", "models/m") | {"displayName": "new", "description": "no", "labels": None}
    changed = api("PATCH", "models/m?updateMask=display_name,labels", whole)
    assert (changed["displayName"], changed["description"], changed["labels"]) == ("new", "old", {})
    assert api.error("PATCH", "models/m?updateMask=description", whole).startswith("ABORTED")
    assert "updateMask is required" in api.error("PATCH", "models/m", {})
    assert "artifactUri is not one of" in api.error("PATCH", "models/m?updateMask=artifactUri", {})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"displayName": None}, "model.displayName: This field is required"),
        ({"artifactUri": "/tmp/model"}, "model.artifactUri: It must start with one of file://"),
        ({"labels": {"Team": "x"}}, "model.labels: 'Team=x'"),
        ({"versionAliases": ["1st"]}, "model.versionAliases.0: An alias is"),
        (
            {
                "containerSpec": {
                    "imageUri": "us-docker.pkg.dev/vertex-ai/prediction/pytorch-cpu.2-4"
                }
            },
            "no runtime for pytorch",
        ),
        ({"encryptionSpec": {"kmsKeyName": "k"}}, "model.encryptionSpec: Roost does not support"),
    ],
)
def test_a_bad_upload_names_its_field(api, change, message):
    model = {"displayName": "m", "artifactUri": "file:///m"} | change
    assert message in api.error("POST", "models:upload", {"model": model})


def test_names_that_are_taken_or_absent(api):
    api.upload("m")
    model = {"model": {"display_name": "m", "artifact_uri": "file:///m"}}
    assert "ALREADY_EXISTS" in api.error("POST", "models:upload", model | {"model_id": "m"})
    absent = {"parentModel": f"{PARENT}/models/x"}
    assert "NOT_FOUND" in api.error("POST", "models:upload", model | absent)
    for path in ("models/x", "models/m@9", f"models/m@{'9' * 30}", "models/m@²", "nothing"):
        assert api.error("GET", path).startswith("NOT_FOUND")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('display_name="the \\"best\\" AND last"', "c"),
        ("displayName != a", "bc"),
        (f'model="{PARENT}/models/b"', "b"),
        ("labels.tier=1", "a"),
        ('labels.tier!="1"', "bc"),
        ("labels.tier:*", "ab"),
        ("labels:contains AND labels.tier=true", "b"),
    ],
)
def test_filters(api, query, expected):
    api.upload("a", labels={"tier": "1"})
    api.upload("b", labels={"tier": "true", "contains": ""})
    api.upload("c", displayName='the "best" AND last')
    assert listed(api, filter=query) == (list(expected), None)


@pytest.mark.parametrize(
    "query",
    [
        "filter=size=1",
        "filter=model=a OR model=b",
        "orderBy=size",
        "pageToken=x",
        "pageSize=-1",
        "filter=labels=a",
    ],
)
def test_a_bad_query_is_refused(api, query):
    assert api.error("GET", f"models?{query}").startswith("INVALID_ARGUMENT")


@pytest.mark.parametrize(
    ("order", "expected"), [("create_time desc", "edcba"), ("display_name desc", "bdace")]
)
def test_pages_skip_nothing_while_their_rows_are_deleted(api, order, expected):
    for number, name in enumerate("abcde"):
        api.upload(name, displayName=str(number % 2))
    seen, token = [], ""
    while token is not None:
        names, token = listed(api, orderBy=order, pageSize=2, pageToken=token)
        seen += names
        api("DELETE", f"models/{names[-1]}")
    assert seen == list(expected)


def test_lists_cost_the_same_queries_at_any_length(api, django_assert_num_queries):
    for name in "abc":
        api.upload(name)
        api.create_endpoint(name)
        api.deploy(name, name, "1")
    for path, queries in {"models": 5, "endpoints": 5, "operations": 2}.items():
        with django_assert_num_queries(queries):
            assert api.send("GET", path).status_code == 200
