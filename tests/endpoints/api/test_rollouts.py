"""A rollout's states, with the gateway's part played by the test."""

import pytest

from endpoints.models import AuditRecord, DeployedModel, Rollout, Version
from endpoints.policies.differences import Differences
from endpoints.policies.rollouts import Calls, Tally
from endpoints.services import rollouts
from tests.support.installation import PARENT

GOOD = Tally(mirrored=Calls(30), sent=30, differences=Differences(replies=30))
BAD = Tally(mirrored=Calls(30, 30), sent=30, last_error="boom")


@pytest.fixture
def api(api, monkeypatch):
    monkeypatch.setattr(rollouts, "UNATTENDED", rollouts.Rules(min_samples=0, step_seconds=0))
    api.upload("m")
    for _ in range(2):
        api.upload("m", add=True)
    api.create_endpoint("e")
    api.deploy("e", "m@1", "1", {"0": 100})
    return api


def start(api, version="2", **rules):
    deployed = {"id": version, "model": f"{PARENT}/models/m@{version}"}
    body = {"deployedModel": deployed, "rules": {"stepSeconds": 0, **rules}}
    name = api("POST", "endpoints/e/rollouts", body)["name"]
    api.settle()
    return f"/v1/{name}"


def report(api, tally):
    rollout = Rollout.objects.latest("pk")
    rollouts.add_tally(rollout.pk, rollout.step, tally)
    api.settle()


def traffic(api):
    endpoint = api("GET", "endpoints/e")
    return {d["id"]: endpoint["trafficSplit"].get(d["id"], 0) for d in endpoint["deployedModels"]}


def test_it_goes_by_steps_keeps_its_evidence_and_can_be_undone(api):
    name = start(api)
    for percent in (0, 10, 50):
        assert traffic(api) == {"1": 100 - percent, "2": percent}
        assert not api("GET", f"/v1/{api('GET', name)['operation']}")["done"]
        report(api, GOOD)
    found = api("GET", name)
    assert (found["state"], traffic(api)) == ("PROMOTED", {"1": 0, "2": 100})
    assert [(step["percent"], step["verdict"]) for step in found["steps"]] == [
        (percent, "pass") for percent in (0, 10, 50)
    ]
    assert "response" in api("GET", f"/v1/{found['operation']}")
    for split in ({"1": 100, "2": 0}, {"1": 0, "2": 100}):
        api("POST", "endpoints/e:undo", {})
        assert traffic(api) == split


def test_a_second_promotion_undeploys_what_the_first_left(api):
    for version in "23":
        api("POST", f"{start(api, version)}:promote", {})
    assert traffic(api) == {"2": 0, "3": 100}


def test_a_model_that_was_undone_goes_at_the_next_promotion(api):
    api("POST", f"{start(api)}:promote", {})
    api("POST", "endpoints/e:undo", {})
    api("POST", f"{start(api, '3')}:promote", {})
    assert traffic(api) == {"1": 0, "3": 100}


def test_a_shadow_ends_when_there_is_no_traffic_left_to_take_over(api):
    name = start(api, shadow=True)
    api.deploy("e", "m@3", "3", {"0": 100})
    assert "no traffic to take over" in api("GET", name)["reason"]


def test_a_failing_step_gives_the_traffic_back(api):
    name = start(api)
    report(api, GOOD)
    report(api, BAD)
    found = api("GET", name)
    assert (found["state"], traffic(api)) == ("ROLLED_BACK", {"1": 100})
    assert "boom" in api("GET", f"/v1/{found['operation']}")["error"]["message"]
    assert "has ended" in api.error("POST", f"{name}:promote", {})


@pytest.mark.parametrize("how", ["{name}:rollBack", "endpoints/e:undo", "/v1/{operation}:cancel"])
def test_a_person_can_roll_it_back(api, how):
    name = start(api, steps=[20])
    assert "has not ended" in api.error(
        "POST", "endpoints/e/rollouts", {"deployedModel": {"model": f"{PARENT}/models/m"}}
    )
    api("POST", how.format(name=name, operation=api("GET", name)["operation"]), {})
    assert traffic(api) == {"1": 100}
    assert "by key root" in api("GET", name)["reason"]


def test_a_split_that_a_person_sets_stands(api):
    name = start(api)
    api("PATCH", "endpoints/e?updateMask=trafficSplit", {"trafficSplit": {"1": 30, "2": 70}})
    api.settle()
    assert "changed meanwhile" in api("GET", name)["reason"]
    assert traffic(api) == {"1": 30, "2": 70}


def test_a_candidate_that_cannot_start_ends_it(api):
    body = {"deployedModel": {"model": f"{PARENT}/models/m@2"}}
    name = api("POST", "endpoints/e/rollouts", body)["name"]
    api.settle(failure="It broke.\nTraceback")
    assert api("GET", f"/v1/{name}")["reason"] == "The candidate did not start. It broke."


def test_a_shadow_never_decides(api):
    name = start(api, shadow=True)
    report(api, BAD)
    found = api("GET", name)
    assert (found["state"], "boom" in found["reason"]) == ("RUNNING", True)
    api("POST", f"{name}:promote", {})
    assert traffic(api) == {"1": 0, "2": 100}


def test_vertexs_rollout_options_inherit_and_replace(api):
    resources = {"minReplicaCount": 2, "maxReplicaCount": 3}
    mutation = {"deployedModel": {"id": "1", "dedicatedResources": resources}}
    api("POST", "endpoints/e:mutateDeployedModel?updateMask=dedicatedResources", mutation)
    api.settle()
    options = {"previousDeployedModel": "1", "maxSurgePercentage": 50}
    deployed = {"id": "2", "model": f"{PARENT}/models/m@2", "rolloutOptions": options}
    body = {"deployedModel": deployed, "trafficSplit": {"1": 100, "0": 0}}
    operation = api("POST", "endpoints/e:deployModel", body)
    for _ in range(3):
        api.settle()
    result = api("GET", f"/v1/{operation['name']}")["response"]["deployedModel"]
    assert resources.items() <= result["dedicatedResources"].items()
    assert traffic(api) == {"2": 100}
    assert "no request to compare" in Rollout.objects.get().reason


@pytest.mark.parametrize(("rules", "serving"), [({}, "1"), ({"maxDifference": 1}, "2")])
def test_a_quiet_endpoint_keeps_its_model_if_the_inputs_would_change(api, rules, serving):
    signature = Version.objects.get(number=1).signature
    renamed = signature | {"inputs": [{"name": "y", "dtype": "float64"}]}
    Version.objects.filter(number=2).update(signature=renamed)
    options = {"previousDeployedModel": "1", "rules": rules}
    deployed = {"id": "2", "model": f"{PARENT}/models/m@2", "rolloutOptions": options}
    api("POST", "endpoints/e:deployModel", {"deployedModel": deployed})
    for _ in range(3):
        api.settle()
    assert traffic(api) == {serving: 100}
    assert ("Its input 1 is 'y', and was 'x'" in Rollout.objects.get().reason) is (serving == "1")


def test_an_endpoint_follows_an_alias_and_does_not_insist(api):
    def served():
        for _ in range(3):
            api.settle()
        endpoint = api("GET", "endpoints/f")
        return [
            d["modelVersionId"]
            for d in endpoint["deployedModels"]
            if endpoint["trafficSplit"].get(d["id"])
        ]

    api("POST", "models/m@1:mergeVersionAliases", {"versionAliases": ["live"]})
    api.create_endpoint("f", follows=f"{PARENT}/models/m@live")
    api.controller.tick()
    api("POST", "models/m@2:mergeVersionAliases", {"versionAliases": ["live"]})
    api.controller.tick()
    assert DeployedModel.objects.filter(endpoint__endpoint_id="f").count() == 1
    assert served() == ["2"]
    api("POST", "models/m@3:mergeVersionAliases", {"versionAliases": ["live"]})
    assert served() == ["3"]
    api("POST", "endpoints/f:undo", {})
    assert served() == ["2"]
    wrong = {"follows": f"{PARENT}/models/m@2"}
    assert "must name an alias" in api.error("PATCH", "endpoints/f?updateMask=follows", wrong)


def test_every_change_is_on_record(api):
    api("POST", "/v1/keys", {"name": "k", "role": "caller"})
    job_name = f"/v1/{api.start_job('m')}"
    changes = [
        ("PATCH", "/v1/keys/k", {"rateLimit": 5}),
        ("DELETE", "/v1/keys/k", None),
        ("POST", "/v1/workers/worker:drain", {}),
        ("POST", "/v1/workers/worker:resume", {}),
        ("POST", f"{job_name}:cancel", {}),
        ("DELETE", job_name, None),
        ("POST", "/storage/v1/b", {"name": "b"}),
        ("PATCH", "models/m?updateMask=description", {"description": "x"}),
        ("POST", "models/m@2:mergeVersionAliases", {"versionAliases": ["a"]}),
        ("DELETE", "models/m@3:deleteVersion", None),
        ("PATCH", "endpoints/e?updateMask=public", {"public": True}),
        ("DELETE", "endpoints/e/requests", None),
        ("POST", "endpoints/e:undeployModel", {"deployedModelId": "1"}),
        ("DELETE", "endpoints/e", None),
        ("DELETE", "models/m", None),
    ]
    for change in changes:
        before = AuditRecord.objects.count()
        api(*change)
        assert AuditRecord.objects.count() == before + 1, change
        api.settle()
    records = api("GET", '/v1/audit?filter=actor="key root"')["records"]
    assert len({record["action"] for record in records}) == len(changes) + 5
    (update,) = (record for record in records if record["action"] == "UpdateEndpoint")
    assert update["detail"] == {"public": True, "before": {"public": False}}


def test_a_promotion_says_if_no_answers_were_compared(api):
    name = start(api, steps=[0], maxDifference=1)
    report(api, Tally(mirrored=Calls(30), sent=30))
    found = api("GET", name)
    assert (found["state"], "errors and latency alone" in found["reason"]) == ("PROMOTED", True)
