"""Explanations through every process."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.installation import unique
from tests.support.waiting import eventually

ROW = [1.0, 2.0, 3.0]
SPEC = {
    "parameters": {"sampled_shapley_attribution": {"path_count": 5}, "top_k": 2},
    "metadata": {
        "inputs": {"a_row": {"encoding": 2, "index_feature_mapping": ["a", "b", "c"]}},
        "outputs": {"risk": {}},
    },
}

COUNTING = """
import time

class Predictor:
    def load(self, folder):
        self.rows = 0

    def predict(self, body):
        if body["instances"] == ["count"]:
            return [self.rows]
        self.rows += len(body["instances"])
        time.sleep(0.002 * len(body["instances"]))
        return [float(sum(row)) ** 3 for row in body["instances"]]
"""


def explain(roost, endpoint, instances=(ROW,), headers=None, **fields):
    body = json.dumps({"instances": instances, **fields})
    return roost.http.post(f"endpoints/{endpoint}:explain", content=body, headers=headers)


def start_deploy(roost, endpoint, version, split=None, **fields):
    request = {"deployedModel": {"model": version, **fields}, "trafficSplit": split}
    return roost.call("POST", f"endpoints/{endpoint}:deployModel", request)


def test_an_endpoint_explains_with_no_set_up(roost, classifier_endpoint, classifier):
    deployed = roost.deployed_model(classifier_endpoint)
    means = dict(zip(["x0", "x1", "x2"], classifier[0].mean_, strict=True))
    assert deployed["explanations"] == {
        "outputName": "predict_proba",
        "baselineSource": "model",
        "baselines": [means],
    }
    replies = [
        explain(roost, classifier_endpoint, headers=h) for h in ({}, {"Connection": "close"})
    ]
    assert replies[0].content == replies[1].content
    reply = replies[0].json()
    assert list(reply) == ["explanations", "predictions", "deployedModelId"]
    assert reply["predictions"] == roost.predict(classifier_endpoint, [ROW])
    assert reply["deployedModelId"] == deployed["id"]
    bad = explain(roost, classifier_endpoint, [[1]])
    assert (bad.status_code, bad.json()) == (400, roost.ask(classifier_endpoint, [[1]]).json())


def test_a_deployed_model_inherits_overrides_or_disables_its_versions_spec(roost, classifier_file):
    version, endpoint = roost.upload(classifier_file, explanationSpec=SPEC), roost.create_endpoint()
    stored = roost.call("GET", f"{roost.url}/v1/{version}")["explanationSpec"]
    assert stored["metadata"]["inputs"]["a_row"]["encoding"] == "BAG_OF_FEATURES"
    choices = {
        "1": {},
        "2": {"explanationSpec": {"parameters": {"topK": 3}}},
        "3": {"disableExplanations": True},
    }
    for deployed_id, fields in choices.items():
        roost.finish(start_deploy(roost, endpoint, version, id=deployed_id, **fields))
    shown = roost.call("GET", f"endpoints/{endpoint}")["deployedModels"]
    assert [each.get("explanationSpec") for each in shown] == [
        stored,
        stored | {"parameters": {"topK": 3}},
        None,
    ]

    for headers in ({}, {"Connection": "close"}):  # By each front. None of them has traffic.
        for deployed_id, count in (("1", 2), ("2", 3)):
            reply = explain(roost, endpoint, headers=headers, deployed_model_id=deployed_id).json()
            found = reply["explanations"][0]["attributions"]
            assert (reply["deployedModelId"], len(found)) == (deployed_id, count)
            assert (found[0]["outputName"], list(found[0]["featureAttributions"])) == (
                "risk",
                [*"abc"],
            )
        for deployed_id, status, cause in [
            ("3", 400, "disableExplanations"),
            ("4", 404, "Deployed model 4"),
            (["1"], 400, "deployedModelId"),
            (None, 400, "No deployed model takes traffic"),
        ]:
            reply = explain(roost, endpoint, headers=headers, deployedModelId=deployed_id)
            assert (reply.status_code, cause in reply.text) == (status, True)
    with_nan = explain(roost, endpoint, [[float("nan"), 1, 2]], deployedModelId="1")
    assert "instances[0][0]: the model refused it" in with_nan.text
    assert roost.client().post(f"endpoints/{endpoint}:explain", json={}).status_code == 401


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"integratedGradientsAttribution": {"stepCount": 20}}, "needs gradients"),
        ({"sampledShapleyAttribution": {"pathCount": 0}}, "pathCount"),
    ],
)
def test_a_bad_spec_fails_the_deploy(roost, classifier_version, parameters, cause):
    endpoint, spec = roost.create_endpoint(), {"parameters": parameters}
    failed = roost.wait(start_deploy(roost, endpoint, classifier_version, explanationSpec=spec))
    assert cause in failed["error"]["message"]
    assert not roost.call("GET", f"endpoints/{endpoint}")["deployedModels"]


def test_predictions_pass_long_explanations_which_stop_at_their_deadline(roost, tmp_path):
    (tmp_path / "predictor.py").write_text(COUNTING)
    endpoint = roost.serve(roost.upload(tmp_path))
    long = [list(range(1, 41))] * 50  # Over a minute of work.

    def rows_so_far():
        return roost.predict(endpoint, ["count"])[0]

    with ThreadPoolExecutor() as pool:
        replies = [
            pool.submit(explain, roost, endpoint, long, {"X-Server-Timeout": "4"}) for _ in range(4)
        ]
        eventually(lambda: rows_so_far() > 400)
        counts = [rows_so_far() for _ in range(30)]
        assert not any(reply.done() for reply in replies)
        assert 0 < counts[-1] - counts[0] < 30 * 16
        assert [reply.result().status_code for reply in replies] == [504] * 4
    eventually(lambda: rows_so_far() == rows_so_far())


def test_the_command_draws_bars(roost, classifier_file, tmp_path):
    names = ["a\x1b[31m\nb", "second", "third"]
    spec = {"metadata": {"inputs": {"row": {"indexFeatureMapping": names, "inputBaselines": [0]}}}}
    (file := tmp_path / "spec.json").write_text(json.dumps(spec))
    roost.run_json(
        "deploy", classifier_file, "--endpoint", name := unique("e"), "--explanation-spec", file
    )
    arguments, request = ("explain", name, "--json-request=-"), json.dumps({"instances": [ROW]})
    reply = json.loads(roost.run(*arguments, "--json", stdin=request).stdout)
    values = reply["explanations"][0]["attributions"][0]["featureAttributions"].values()
    first, heading, *bars = roost.run(*arguments, stdin=request).stdout.splitlines()
    assert first == f'Instance 0: "{reply["predictions"][0]}"'
    assert heading.startswith(f"predict_proba[{reply['predictions'][0]}]: ")
    for bar, value in zip(bars, sorted(values, key=abs, reverse=True), strict=True):
        assert f"{value:+.4g}" in bar
        assert "\x1b" not in bar
        left, right = bar.split("│")
        assert "█" not in (left if value > 0 else right)
    assert "█" in bars[0]
