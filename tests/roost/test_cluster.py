"""The cluster of `compose.yaml`, under steady load, with each of its parts failing in turn."""

import json
import os
import shutil
import signal
import socket
import ssl
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support import toys
from tests.support.cluster import IS_POSSIBLE, PROJECT, Cluster, compose_config
from tests.support.installation import PARENT, Installation
from tests.support.waiting import eventually
from tests.support.wire import steady_load
from workers.knocking import CHALLENGE_BYTES

pytestmark = pytest.mark.skipif(
    not IS_POSSIBLE and not os.environ.get("CI"), reason="needs root, and what .ci/run installs"
)

ROW = [1, 2, 3]
BOTH = ["worker-1", "worker-2"]
OUTAGE_S = 60

COUNTING = """
import os, time
class Predictor:
    def load(self, path): pass
    def predict(self, body):
        with open(body["instances"][0], "a") as runs:
            print(os.getpid(), file=runs)
        time.sleep(body["instances"][1])
        return {"predictions": [1, 1]}
"""


@pytest.fixture(scope="module")
def running():
    with Cluster() as cluster:
        yield cluster
        for name, host in cluster.hosts.items():
            assert "Traceback" not in host.log.read_text(), name


@pytest.fixture(scope="module")
def version(running, classifier_file):
    return running.upload(classifier_file)


@pytest.fixture(scope="module")
def spread(running, version):
    return running.serve(version, replicas=2)


@pytest.fixture
def cluster(running, spread):
    running.wait_until_whole()
    eventually(lambda: ready_on(running, spread) == BOTH)
    return running


def ready_on(cluster, endpoint):
    replicas = cluster.deployed_model(endpoint)["replicas"]
    return sorted(replica["worker"] for replica in replicas if replica["ready"])


@contextmanager
def no_failure(cluster, endpoint):
    """Requests are large enough to be spread over the replicas."""
    with steady_load(cluster, endpoint, ROW, callers=3, rows=500) as statuses:
        eventually(lambda: statuses[200] > 10)
        yield statuses
        before = statuses[200]
        eventually(lambda: statuses[200] > before + 10)
    assert set(statuses) == {200}


def test_no_password_has_a_default(tmp_path):
    shutil.copy(PROJECT / "compose.yaml", tmp_path)
    assert "run make .env" in compose_config(tmp_path).stderr


def test_every_gateway_answers_as_the_library_does_and_shares_one_authority(
    cluster, spread, classifier
):
    trust = ssl.create_default_context(cafile=cluster.hosts["migrate"].folder / "tls/ca.pem")
    for name in ("gateway-1", "gateway-2"):
        reply = cluster.http.post(
            f"{cluster.url_of(name)}/v1/{PARENT}/endpoints/{spread}:predict",
            json={"instances": [ROW]},
        )
        assert reply.json()["predictions"] == classifier.predict([ROW]).tolist()
        with socket.create_connection((cluster.hosts[name].address, 8443)) as connection:
            trust.wrap_socket(connection, server_hostname="localhost").close()


def test_a_door_opens_only_to_its_token_and_the_store_only_to_its_key(cluster):
    for line in (b"wrong 1\n", b" 1\n", b"x" * 500):
        with socket.create_connection((cluster.hosts["worker-1"].address, 8700), 5) as connection:
            connection.sendall(line)
            with suppress(ConnectionResetError), connection.makefile("rb") as heard:
                assert len(heard.read()) == CHALLENGE_BYTES
    bucket = f"http://{cluster.hosts['store'].address}:8333/roost"
    assert httpx.get(bucket, trust_env=False).status_code == 403


def test_a_rate_limit_and_the_metrics_hold_across_gateways(cluster, version):
    endpoint = cluster.serve(version, rateLimit=40)

    def call(gateway):
        url = f"{cluster.url_of(gateway)}/v1/{PARENT}/endpoints/{endpoint}:predict"
        statuses = Counter()
        while time.monotonic() < deadline:
            statuses[cluster.http.post(url, json={"instances": [ROW]}).status_code] += 1
        return statuses

    deadline = time.monotonic() + 4
    with ThreadPoolExecutor() as threads:
        statuses = sum(threads.map(call, ["gateway-1", "gateway-2"]), Counter())
    assert set(statuses) == {200, 429}
    assert 140 <= statuses[200] <= 240
    for gateway in ("gateway-1", "gateway-2", "gateway-1"):
        lines = cluster.http.get(f"{cluster.url_of(gateway)}/metrics").text.splitlines()
    own = [line for line in lines if line.startswith("roost_requests_total") and endpoint in line]
    assert sorted(float(line.split()[-1]) for line in own) == sorted(statuses.values())


def test_a_batch_job_runs_on_both_workers(cluster, version, classifier, tmp_path):
    rows = [[number % 7, number % 5, 1] for number in range(30_000)]
    (source := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cluster.run_json("batch", version, source, "--output", tmp_path / "out")
    files = sorted((tmp_path / "out").rglob("prediction.results*"))
    results = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert [result["prediction"] for result in results] == classifier.predict(rows).tolist()


def test_a_killed_replica_fails_no_request(cluster, spread):
    with no_failure(cluster, spread):
        for pid in cluster.replicas(spread, "pid"):
            os.kill(pid, signal.SIGKILL)
            eventually(lambda pid=pid: not {pid, None} & set(cluster.replicas(spread, "pid")))


def test_custom_code_is_never_run_twice(cluster, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/predictor.py").write_text(COUNTING)
    cluster.run_json("deploy", tmp_path / "model", "--endpoint", "custom", "--replicas", 2)
    runs = tmp_path / "runs"
    with ThreadPoolExecutor() as threads:
        running = threads.submit(cluster.ask, "custom", [str(runs), 30])
        os.kill(int(eventually(lambda: runs.exists() and runs.read_text())), signal.SIGKILL)
        assert running.result().status_code == 503
    assert cluster.ask("custom", [str(tmp_path / "other"), 0]).status_code == 200
    assert len(runs.read_text().split()) == 1
    cluster.run_json("undeploy", "custom")


@pytest.mark.parametrize("fault", ["kill", "cut"])
def test_a_lost_worker_fails_no_request_and_its_capacity_comes_back(cluster, spread, fault):
    worker = cluster.hosts["worker-1"]
    with no_failure(cluster, spread):
        worker.cut_off() if fault == "cut" else worker.stop(signal.SIGKILL)
        try:
            eventually(lambda: ready_on(cluster, spread) == ["worker-2", "worker-2"], 10)
        finally:
            worker.reconnect() if fault == "cut" else worker.start()
        eventually(lambda: ready_on(cluster, spread) == BOTH, 60)


def test_draining_moves_replicas_first(cluster, spread, version):
    alone, sleepy = cluster.serve(version), cluster.serve_sleepily(version)
    eventually(lambda: cluster.replicas(sleepy) == ["asleep"])
    with no_failure(cluster, alone):
        for leaving, staying in (BOTH, BOTH[::-1]):
            assert cluster.run_json("workers", "drain", leaving)["replicas"] == 0
            assert ready_on(cluster, alone) == cluster.replicas(sleepy, "worker") == [staying]
            assert cluster.replicas(sleepy) == ["asleep"]
            if leaving == "worker-2":
                assert "Every worker is drained" in cluster.run("workers", "drain", staying).stderr
                cluster.run_json("workers", "resume", staying)
            cluster.run_json("workers", "resume", leaving)
    assert cluster.predict(sleepy, [ROW])


def test_each_process_restarts_with_no_failed_request(cluster, version):
    alone = cluster.serve(version)
    with no_failure(cluster, alone):
        for name in (*ready_on(cluster, alone), "control", "gateway-2"):
            (host := cluster.hosts[name]).stop()
            host.start()
            host.wait_until_healthy()


def test_callers_that_try_the_next_gateway_see_no_failure_when_one_stops(cluster, spread):
    def call():
        statuses, urls = Counter(), [cluster.url_of("gateway-2"), cluster.url]
        with cluster.client(cluster.token) as client:
            while len(urls) > 1:
                try:
                    url = f"{urls[0]}/v1/{PARENT}/endpoints/{spread}:predict"
                    statuses[client.post(url, json={"instances": [ROW]}).status_code] += 1
                except httpx.ConnectError:  # As a load balancer would.
                    urls.pop(0)
        return statuses

    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(call) for _ in range(4)]
        time.sleep(1)
        (gateway := cluster.hosts["gateway-2"]).stop()
    gateway.start()
    gateway.wait_until_healthy()
    assert set(sum((each.result() for each in calls), Counter())) == {200}


def test_a_minute_with_no_control_no_database_and_no_redis(cluster, spread, version, toy_folder):
    sleepy, before = cluster.serve_sleepily(version), cluster.replicas(spread, "pid")
    away = [cluster.hosts[name] for name in ("control", "postgres", "redis")]
    with no_failure(cluster, spread):
        for host in away:
            host.stop(signal.SIGQUIT if host.name == "postgres" else signal.SIGKILL)
        deadline = time.monotonic() + OUTAGE_S
        assert cluster.http.get("models").status_code == 503
        while time.monotonic() < deadline:
            assert cluster.predict(sleepy, [ROW])
            time.sleep(2)
        for host in away:
            host.start()
        cluster.wait_until_whole()
        cluster.run_json("deploy", toy_folder, "--endpoint", "after")
    assert cluster.predict("after", [[toys.ECHO, 4]]) == [4]
    assert cluster.replicas(spread, "pid") == before
    assert cluster.logs(sleepy).count("Going to sleep") > 10


def test_a_backup_of_the_cluster_serves_on_a_laptop(cluster, spread, classifier, tmp_path):
    cluster.hosts["control"].run("roost", "backup", str(tmp_path / "backup.tar"))
    laptop = Installation(tmp_path / "home", ROOST_TOKEN=cluster.token)
    assert laptop.run("restore", tmp_path / "backup.tar").returncode == 0
    with laptop:
        assert laptop.predict(spread, [ROW]) == classifier.predict([ROW]).tolist()
