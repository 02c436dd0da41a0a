"""Replicas that crash, hang, load slowly and drain."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import toys
from tests.support.installation import is_running
from tests.support.models import save_toy
from tests.support.waiting import eventually
from tests.support.wire import steady_load


def replica_of(roost, endpoint):
    (replica,) = roost.deployed_model(endpoint)["replicas"]
    return replica


@pytest.mark.parametrize(
    ("command", "status", "reason", "logged"),
    [
        (toys.EXIT, 503, "exited with status 3", "exited with status 3"),
        (toys.CRASH, 503, "died of signal 11", "toys.py"),
        (toys.HANG, 504, "outlasted the endpoint's timeout", "toys.py"),
    ],
)
def test_a_fatal_row_costs_only_itself(roost, toy_version, command, status, reason, logged):
    timeout = "2s" if command == toys.HANG else "60s"
    endpoint = roost.serve(toy_version, clientConnectionConfig={"inferenceTimeout": timeout})
    assert roost.ask(endpoint, [[command, 3]]).status_code == status
    eventually(lambda: (found := replica_of(roost, endpoint))["restarts"] and found["ready"])
    assert roost.predict(endpoint, [[toys.ECHO, 7]]) == [7]
    assert reason in roost.deployed_model(endpoint)["status"]["message"]
    assert logged in roost.logs(endpoint)
    assert replica_of(roost, endpoint)["restarts"] == 1


def test_a_plan_is_forked_and_callers_wait_for_its_restart(roost, classifier_version):
    endpoint = roost.serve(classifier_version)
    process = psutil.Process(replica_of(roost, endpoint)["pid"])
    assert "workers.replica.warm" in process.parent().cmdline()
    for _ in range(2):  # The second restart waits a second.
        process.kill()
        eventually(lambda process=process: not process.is_running())
        assert len(roost.predict(endpoint, [[1, 2, 3]])) == 1
        # It answers a moment before it is on record.
        eventually(lambda old=process.pid: replica_of(roost, endpoint)["pid"] not in (old, None))
        process = psutil.Process(replica_of(roost, endpoint)["pid"])
    assert "SIGKILL" in replica_of(roost, endpoint)["lastFailure"]
    assert "Starting again in 1 s." in roost.logs(endpoint)


def test_a_failed_deploy_leaves_traffic_as_it_was(roost, toy_version, tmp_path):
    endpoint = roost.serve(toy_version)
    eventually(lambda: replica_of(roost, endpoint)["memoryMb"])
    before = roost.call("GET", f"endpoints/{endpoint}")
    version = roost.upload(save_toy(tmp_path / "toy", broken_if=str(tmp_path / "flag")))
    (tmp_path / "flag").touch()
    with steady_load(roost, endpoint, [toys.ECHO, 1], callers=1) as statuses:
        message = roost.wait(roost.start_deploy(endpoint, version))["error"]["message"]
    assert "the toy is broken" in message.splitlines()[0]
    assert "in __setstate__" in message
    assert set(statuses) == {200}
    assert roost.call("GET", f"endpoints/{endpoint}") == before
    assert "the toy is broken" in roost.logs(endpoint)


def test_no_request_fails_through_a_rollout(roost, toy_version, tmp_path):
    slow_version = roost.upload(save_toy(tmp_path, offset=100, load_s=1))
    endpoint = roost.create_endpoint()
    old = roost.deploy(endpoint, toy_version)
    with steady_load(roost, endpoint, [toys.SLEEP, 0.02]) as statuses:
        new = roost.deploy(endpoint, slow_version, {old: 50, "0": 50}, replicas=2)
        roost.set_split(endpoint, {new: 100})
        roost.undeploy(endpoint, old)
        roost.run_json("scale", endpoint, "--replicas", 1)
        eventually(lambda: roost.logs(endpoint).count("Stopped.") == 2)
    assert set(statuses) == {200}
    assert roost.predict(endpoint, [[toys.ECHO, 1]]) == [101]


def test_undeploying_lets_a_running_request_end_and_then_ends_the_process(roost, toy_version):
    endpoint = roost.serve(toy_version)
    process = psutil.Process(replica_of(roost, endpoint)["pid"])
    with ThreadPoolExecutor() as threads:
        running = threads.submit(roost.predict, endpoint, [[toys.SLEEP, 1.5]])
        time.sleep(0.3)
        roost.undeploy(endpoint, roost.deployed_model(endpoint)["id"])
        assert not is_running(process)
    assert running.result() == [1.5]


def test_slow_requests_spread_over_replicas(roost, toy_version):
    endpoint = roost.serve(toy_version, replicas=2)
    roost.predict(endpoint, [[toys.ECHO, 1]])
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(roost.predict, endpoint, [[toys.SLEEP, 1], [toys.PID, 0]])
        time.sleep(0.2)
        (pid,) = roost.predict(endpoint, [[toys.PID, 0]])
    assert pid != slow.result()[1]


def test_a_replica_has_none_of_the_platforms_settings(roost, toy_endpoint):
    assert roost.predict(toy_endpoint, [[toys.SECRETS, 9]]) == [0]


def test_replicas_get_no_more_threads_than_their_share(roost, toy_version):
    replicas = roost.deployed_model(roost.serve(toy_version, replicas=2))["replicas"]
    for process in (psutil.Process(replica["pid"]) for replica in replicas):
        caps = [int(process.environ()[f"{name}_NUM_THREADS"]) for name in ("OMP", "OPENBLAS")]
        assert max(caps) <= max(1, psutil.cpu_count() // 3)


def test_deploying_over_and_over_leaves_nothing_behind(own_roost, classifier_file):
    roost, worker = own_roost, own_roost.find_process("worker")
    version, endpoint = roost.upload(classifier_file), roost.create_endpoint()

    def cycle():
        deployed_id = roost.deploy(endpoint, version, replicas=2)
        roost.predict(endpoint, [[1, 2, 3]] * 5000)
        roost.undeploy(endpoint, deployed_id)

    def leftovers():
        scratch = list((roost.home / "scratch").glob("*/*"))
        return len(worker.children(recursive=True)), worker.num_threads(), scratch

    def memory_mb():
        return sum(process.memory_info().rss for process in roost.processes()) >> 20

    cycle()
    before, memory_before = leftovers(), memory_mb()
    for _ in range(15):
        cycle()
    eventually(lambda: leftovers() <= before)
    assert not leftovers()[2]
    assert memory_mb() < memory_before + 30
