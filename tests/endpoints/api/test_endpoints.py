import pytest

from endpoints.models import Replica
from endpoints.services import fleet, revisions
from tests.support.installation import PARENT


@pytest.fixture(autouse=True)
def _deployed(api):
    api.upload("m")
    api.create_endpoint("e")
    api.deploy("e", "m", "1", {"0": 100})


def mutate(api, mask, **counts):
    request = {"deployedModel": {"id": "1", "dedicatedResources": counts}, "updateMask": mask}
    return api.send("POST", "endpoints/e:mutateDeployedModel", request).json()


def replica_range(api):
    resources = api("GET", "endpoints/e")["deployedModels"][0]["dedicatedResources"]
    return resources["minReplicaCount"], resources["maxReplicaCount"], Replica.objects.count()


def test_every_reply_says_that_the_endpoint_is_dedicated(api):
    replies = [
        api.create_endpoint("other", dedicatedEndpointEnabled=False)["response"],
        api("GET", "endpoints/e"),
        api("PATCH", "endpoints/e?updateMask=description", {}),
        *api("GET", "endpoints")["endpoints"],
    ]
    assert all(r["dedicatedEndpointEnabled"] and r["dedicatedEndpointDns"] for r in replies)


def test_a_deploy_is_routed_only_when_ready_and_done_only_when_served(api):
    operation = f"/v1/{api.start_deploy('e', 'm@default', '2', {'1': 60, '0': 40})['name']}"
    fleet.report_gateway("slow", revisions.current())
    api.settle(pid=1)
    assert api("GET", "endpoints/e")["trafficSplit"] == {"1": 100}
    api.settle()
    assert api("GET", "endpoints/e")["trafficSplit"] == {"1": 60, "2": 40}
    assert not api("GET", operation)["done"]
    fleet.report_gateway("slow", revisions.current())
    api.settle()
    assert api("GET", operation)["response"]["deployedModel"]["modelVersionId"] == "1"


def test_a_deploy_whose_split_went_stale_fails(api):
    operation = api.start_deploy("e", "m", "2", {"1": 50, "0": 50})
    api("POST", "endpoints/e:undeployModel", {"deployedModelId": "1"})
    api.settle()
    assert "changed during the deploy" in api("GET", f"/v1/{operation['name']}")["error"]["message"]
    assert not Replica.objects.exists()
    assert api("DELETE", "endpoints/e")["done"]


def test_a_deploy_never_undoes_a_change_of_traffic(api):
    api.deploy("e", "m", "2")
    operation = api.start_deploy("e", "m", "3", {"1": 90, "0": 10})
    api("PATCH", "endpoints/e?updateMask=trafficSplit", {"trafficSplit": {"2": 100}})
    api.settle()
    assert api("GET", f"/v1/{operation['name']}")["error"]["code"] == 10
    assert api("GET", "endpoints/e")["trafficSplit"] == {"2": 100}


def test_what_is_pending_can_be_cancelled_or_overtaken(api):
    pending = [api.start_deploy("e", "m", "2", {"0": 100})["name"], api.start_upload("n").name]
    for name in pending:
        api("POST", f"/v1/{name}:cancel")
    pending.append(mutate(api, "dedicatedResources", minReplicaCount=2)["name"])
    api("POST", "endpoints/e:undeployModel", {"deployedModelId": "1"})
    api.settle()
    assert [api("GET", f"/v1/{name}")["error"]["code"] for name in pending] == [1, 1, 10]
    assert not Replica.objects.exists()


def test_mutating(api):
    mutate(api, {"paths": ["dedicated_resources.max_replica_count"]}, maxReplicaCount=5)
    assert mutate(api, "dedicatedResources")["error"]["status"] == "FAILED_PRECONDITION"
    api.settle()
    mutate(api, "dedicatedResources.minReplicaCount", minReplicaCount=3)
    api.settle()
    assert replica_range(api) == (3, 5, 3)
    assert "less than" in str(mutate(api, "dedicatedResources.minReplicaCount", minReplicaCount=6))
    assert "only scaling" in str(mutate(api, "displayName"))
    assert replica_range(api) == (3, 5, 3)


def test_a_mutation_whose_replica_fails_is_undone(api):
    operation = mutate(api, "dedicatedResources", minReplicaCount=2)
    api.settle(failure="No memory.")
    assert api("GET", f"/v1/{operation['name']}")["error"]["message"] == "No memory."
    assert replica_range(api) == (1, 1, 1)


def test_etags(api):
    read = api("GET", "endpoints/e")
    path = "endpoints/e?updateMask=clientConnectionConfig.inferenceTimeout"
    update = read | {"clientConnectionConfig": {"inferenceTimeout": {"seconds": 5}}}
    assert api("PATCH", path, update)["clientConnectionConfig"] == {"inferenceTimeout": "5s"}
    assert api.error("PATCH", path, update).startswith("ABORTED")


DEPLOYED = {"model": f"{PARENT}/models/m"}
GPU = {"dedicatedResources": {"machineSpec": {"acceleratorCount": 1}}}


@pytest.mark.parametrize(
    ("method", "path", "body", "message"),
    [
        ("POST", "endpoints?endpointId=e", {"displayName": "e"}, "ALREADY_EXISTS"),
        ("POST", "endpoints?endpointId=a/b", {"displayName": "e"}, "endpointId: An id is"),
        ("PATCH", "endpoints/e?updateMask=trafficSplit", {"traficSplit": {"1": 1}}, "not a field"),
        ("PATCH", "endpoints/e?updateMask=labels.a", {}, "labels.a is not one of"),
        ("POST", "endpoints", [1], "The body: Invalid data"),
        ("PATCH", "endpoints/e?updateMask=trafficSplit", {"trafficSplit": {"1": 99}}, "sum to 100"),
        ("PATCH", "endpoints/e?updateMask=trafficSplit", {"trafficSplit": {"2": 100}}, "names '2'"),
        ("POST", "endpoints/e:deployModel", {"deployedModel": {"model": "m"}}, "is not projects/"),
        ("POST", "endpoints/e:deployModel", {"deployedModel": DEPLOYED | {"id": 1}}, "ALREADY"),
        ("POST", "endpoints/e:deployModel", {"deployedModel": DEPLOYED | GPU}, "acceleratorCount"),
        ("POST", "endpoints/e:undeployModel", {"deployedModelId": "2"}, "NOT_FOUND"),
        ("DELETE", "endpoints/e", None, "undeploy them first"),
        ("DELETE", "models/m", None, "undeploy it first"),
        ("GET", "endpoints/e/operations/1", None, "NOT_FOUND"),
    ],
)
def test_refusals_change_nothing(api, method, path, body, message):
    before = api("GET", "endpoints")
    assert message in api.error(method, path, body)
    assert api("GET", "endpoints") == before


def test_an_operation_keeps_the_version_that_asked(api):
    operation = api("POST", f"/v1beta1/{PARENT}/endpoints", {"displayName": "beta"})
    polled = api("GET", f"/ui/{operation['name']}")
    assert polled["response"]["@type"].endswith("aiplatform.v1beta1.Endpoint")
