"""Scaling up, down and to zero, making room, and more load than there is capacity for."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from endpoints.policies import scaling
from tests.support import toys
from tests.support.installation import Installation, is_running
from tests.support.models import save_toy
from tests.support.waiting import eventually
from tests.support.wire import open_load, steady_load

ROW = [1, 2, 3]


def test_requests_that_wake_a_slow_model_are_held_and_answered(roost, tmp_path):
    endpoint = roost.serve_sleepily(roost.upload(save_toy(tmp_path, load_s=2)), idle_s=2)
    process = psutil.Process(roost.replicas(endpoint, "pid")[0])
    eventually(lambda: not is_running(process) and roost.replicas(endpoint) == ["asleep"])
    assert "asleep" in roost.run("traffic", endpoint).stdout
    assert roost.http.get(f"{roost.url}/v2/models/{endpoint}/ready").status_code == 200
    with ThreadPoolExecutor(20) as threads:
        answers = list(threads.map(lambda n: roost.predict(endpoint, [[toys.ECHO, n]]), range(20)))
    assert answers == [[n] for n in range(20)]
    assert roost.logs(endpoint).count("Ready in") <= 2


def test_no_request_is_lost_as_a_model_falls_asleep(roost, classifier_version):
    def call(pause_s):
        endpoint = roost.serve_sleepily(classifier_version)
        for step in range(8):
            assert roost.predict(endpoint, [ROW])
            time.sleep(pause_s + step * 0.05)
        return roost.logs(endpoint).count("Going to sleep")

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(call, [0.3, 0.9, 1.2]))[-1] > 3


def test_a_model_in_use_stays_awake_and_a_higher_minimum_wakes_one(roost, classifier_version):
    endpoint = roost.serve_sleepily(classifier_version, idle_s=2)
    with steady_load(roost, endpoint, ROW, callers=1):
        time.sleep(4)
        assert "Going to sleep" not in roost.logs(endpoint)
    eventually(lambda: roost.replicas(endpoint) == ["asleep"])
    roost.run_json("scale", endpoint, "--replicas", 1)
    assert roost.replicas(endpoint) == ["ready"]


def test_open_requests_scale_it_up_and_idleness_down(roost, toy_version):
    endpoint = roost.serve_sleepily(toy_version, idle_s=3, maxReplicaCount=3)
    with steady_load(roost, endpoint, [toys.SLEEP, 0.05], callers=8) as statuses:
        eventually(lambda: roost.replicas(endpoint) == ["ready"] * 3)
    assert set(statuses) == {200}
    eventually(lambda: roost.replicas(endpoint) == ["asleep"])
    scaled = roost.run_json("audit", "--filter", 'action="Autoscale"')
    assert {record["actor"] for record in scaled} == {"roost"}


@pytest.mark.parametrize("spec", [(scaling.CPU, 5), (scaling.REQUEST_COUNT, 120)])
def test_vertexs_metrics_scale_it_up(roost, toy_version, spec):
    endpoint, specs = roost.create_endpoint(), [{"metricName": spec[0], "target": spec[1]}]
    deployed = roost.deploy(endpoint, toy_version, maxReplicaCount=2, autoscalingMetricSpecs=specs)
    with steady_load(roost, endpoint, [toys.ECHO, 1], callers=1, rows=5000) as statuses:
        eventually(lambda: roost.replicas(endpoint) == ["ready"] * 2)
    assert set(statuses) == {200}
    roost.undeploy(endpoint, deployed)


def test_idle_models_make_room_and_a_deploy_that_cannot_fit_says_why(tmp_path):
    folder = save_toy(tmp_path / "toy", ballast_mb=300)
    with Installation(tmp_path / "home", ROOST_WORKER_MEMORY_MB="600") as roost:
        version = roost.upload(folder)
        first, second = (roost.serve_sleepily(version, idle_s=3600) for _ in range(2))
        assert roost.replicas(first) == ["asleep"]
        assert "to make room" in roost.logs(first)
        assert roost.predict(first, [[toys.ECHO, 1]]) == [1]
        eventually(lambda: roost.replicas(second) == ["asleep"])
        assert 300 < eventually(lambda: roost.replicas(first, "memoryMb")[0]) < 600
        operation = roost.start_deploy(roost.create_endpoint(), version, replicas=2)
        assert "no worker has more than" in roost.wait(operation)["error"]["message"]


def test_ten_times_the_capacity_gets_quick_refusals_and_keeps_the_throughput(
    roost, toy_version, classifier_endpoint
):
    """The toy answers 10 requests a second."""
    endpoint = roost.serve(toy_version, clientConnectionConfig={"inferenceTimeout": "4s"})
    with steady_load(roost, classifier_endpoint, ROW, callers=1) as others:
        calls = open_load(roost, endpoint, [toys.SLEEP, 0.1], rate=100, seconds=10)
    late = [call for call in calls if call.sent_s > 5]
    assert set(others) == {200}
    assert set(Counter(call.status for call in late)) == {200, 429}
    assert sum(call.status == 200 and 4 < call.answered_s <= 10 for call in calls) >= 0.9 * 60
    assert roost.replicas(endpoint, "restarts") == [0]
