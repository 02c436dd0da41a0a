"""Rollouts, sticky splits, rate limits and the request log, on live traffic."""

import base64
import json
import time

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.support import toys
from tests.support.installation import unique
from tests.support.models import classes_of, dump, save_toy, table
from tests.support.waiting import eventually
from tests.support.wire import steady_load

X, SCORE = table(rows=400, width=3)
LABELS = classes_of(SCORE, 2)
ROWS = np.random.default_rng(0)
QUICKLY = "--step-time", 1


def any_row():
    return X[ROWS.integers(len(X))].tolist()


@pytest.fixture(scope="module")
def models():
    half = len(X) // 2
    return {
        "current": LogisticRegression().fit(X[:half], LABELS[:half]),
        "retrained": LogisticRegression().fit(X, LABELS),
        "swapped": LogisticRegression().fit(X, 1 - LABELS),
    }


@pytest.fixture(scope="module")
def versions(roost, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: roost.upload(dump(model, folder / name)) for name, model in models.items()}


def short(version):
    return version.rpartition("/")[2]


def test_a_retrained_model_is_promoted_and_swapped_labels_never_reach_a_caller(
    roost, models, tmp_path
):
    files, name = {key: dump(model, tmp_path / key) for key, model in models.items()}, unique("e")
    roost.run_json("deploy", files["current"], "--endpoint", name)
    with steady_load(roost, name, any_row, callers=2) as statuses:
        refused = roost.run("rollout", files["swapped"], "--endpoint", name)
        promoted = roost.run_json("rollout", files["retrained"], "--endpoint", name, *QUICKLY)
    assert set(statuses) == {200}
    assert refused.returncode == 1
    assert f"{name}@2: rolled back. Its answers differ by" in refused.stdout
    assert [step["percent"] for step in promoted["steps"]] == [0, 10, 50]
    assert all(step["difference"] < 0.2 < step["compared"] for step in promoted["steps"])
    assert roost.run_json("rollouts", "list", name)[1]["steps"][0]["candidate"]["requests"] == 0
    assert roost.ask(name, [any_row()]).json()["modelVersionId"] == "3"
    assert roost.call("GET", f"models/{name}")["versionId"] == "3"
    roost.run_json("undo", name)
    assert roost.ask(name, [any_row()]).json()["modelVersionId"] == "1"
    assert roost.call("GET", f"models/{name}")["versionId"] == "1"
    roost.run_json("scale", name, "--replicas", "1:2")


def test_a_busy_model_is_not_found_slower_than_itself(roost, toy_version):
    endpoint = roost.serve(toy_version)
    with steady_load(roost, endpoint, [toys.SLEEP, 0.03]):
        roost.run_json(
            "rollout",
            short(toy_version),
            "--endpoint",
            endpoint,
            "--step-time",
            3,
            "--steps",
            "0,50",
        )
    assert roost.run_json("rollouts", "describe", endpoint)["state"] == "PROMOTED"


def test_binary_replies_are_compared_too(roost, versions):
    endpoint = roost.serve(versions["current"])
    body = {"deployedModel": {"model": versions["swapped"]}}
    name = f"{roost.url}/v1/{roost.call('POST', f'endpoints/{endpoint}/rollouts', body)['name']}"

    def has_ended():
        reply = roost.http.post(
            f"endpoints/{endpoint}:rawPredict",
            json={"instances": [any_row()]},
            headers={"Accept": "application/x-npy"},
        )
        assert reply.content.startswith(b"\x93NUMPY")
        return (found := roost.call("GET", name))["state"] == "ROLLED_BACK" and found

    assert "Its answers differ" in eventually(has_ended)["reason"]


def test_a_shadow_that_hangs_holds_up_nobody(roost, toy_version, tmp_path):
    endpoint = roost.serve(toy_version)
    candidate = roost.upload(save_toy(tmp_path, call_s=3600))
    roost.run_json("rollout", short(candidate), "--endpoint", endpoint, "--shadow")
    hurry = {"X-Server-Timeout": "2"}
    assert all(roost.predict(endpoint, [[toys.DAWDLE, n]], headers=hurry) == [n] for n in range(50))
    eventually(lambda: "No answer came" in roost.run("rollouts", "describe", endpoint).stdout)
    assert roost.run_json("rollouts", "roll-back", endpoint)["state"] == "ROLLED_BACK"


def test_a_sticky_caller_only_ever_moves_to_the_share_that_grows(roost, versions):
    endpoint = roost.create_endpoint(stickyHeader="X-User")
    old = roost.deploy(endpoint, versions["current"])
    new = roost.deploy(endpoint, versions["retrained"], {old: 80, "0": 20})

    def on_new():
        replies = (roost.ask(endpoint, [[1, 2, 3]], headers={"x-user": str(n)}) for n in range(200))
        return {n for n, reply in enumerate(replies) if reply.json()["deployedModelId"] == new}

    few = on_new()
    assert few == on_new()
    roost.set_split(endpoint, {new: 60, old: 40})
    assert 20 < len(few) < 60 < len(more := on_new())
    assert few < more


def test_a_key_has_its_own_rate_limit(roost, classifier_endpoint):
    name = unique("k")
    client = roost.client(roost.run_json("keys", "create", name, "--rate-limit", 5)["secret"])

    def burst():
        path, body = f"endpoints/{classifier_endpoint}:predict", {"instances": [[1, 2, 3]]}
        return [client.post(path, json=body) for _ in range(30)]

    started, replies = time.monotonic(), burst()
    assert 5 <= sum(reply.is_success for reply in replies) <= 6 + 5 * (time.monotonic() - started)
    refusal = next(reply for reply in replies if reply.status_code == 429)
    assert f"key {name} is limited to 5 requests" in refusal.text
    assert refusal.headers["Retry-After"] == "1"
    assert roost.predict(classifier_endpoint, [[1, 2, 3]])
    roost.run_json("keys", "update", name, "--rate-limit", 0)
    assert all(reply.is_success for reply in burst())


def test_the_request_log_is_off_until_asked_for_and_replays_row_by_row(roost, models, versions):
    endpoint, rows = roost.serve(versions["current"]), X[:300].tolist()
    roost.predict(endpoint, [[9, 9, 9]])
    roost.run_json("endpoints", "update", endpoint, "--log-requests", 1)
    roost.predict(endpoint, rows[:200])
    roost.http.post(f"{roost.url}/v1/models/{endpoint}:predict", json={"instances": rows[200:]})
    roost.ask(endpoint, [["bad"]])
    eventually(lambda: len(roost.run_json("requests", endpoint)) == 3)
    log = roost.run_json("requests", endpoint)
    assert [entry["status"] for entry in log] == [400, 200, 200]
    assert json.loads(base64.b64decode(log[2]["request"])) == {"instances": rows[:200]}
    assert roost.token not in json.dumps(log)

    result = roost.run_json("replay", short(versions["retrained"]), "--endpoint", endpoint)
    differing = X[:300][models["current"].predict(X[:300]) != models["retrained"].predict(X[:300])]
    assert sorted(row["instance"] for row in result["changed"]) == sorted(differing.tolist()) != []
    assert (result["rows"], result["skipped"], result["errors"]) == (300, 1, [])
    assert roost.deployed_model(endpoint)["model"] == versions["current"].partition("@")[0]
    assert len(roost.run_json("requests", endpoint)) == 3
