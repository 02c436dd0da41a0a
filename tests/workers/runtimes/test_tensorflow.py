"""SavedModels through every process, against TensorFlow's own answers and closed forms."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.environments import environment_with, run_outside
from tests.support.models import table


@pytest.fixture(scope="module")
def versions(roost, saved_models):
    names = ["dense", "many", "polynomial", "corner", "seeing", "squares", "cold", "weightless"]
    names.append("not_a_number")
    operations = {name: roost.start_upload(saved_models / name) for name in names}
    return {name: roost.wait(operation) for name, operation in operations.items()}


@pytest.fixture(scope="module")
def deploy(roost, versions):
    def start(name, spec=None):
        endpoint, result = roost.create_endpoint(), versions[name]["response"]
        request = {
            "deployedModel": {"model": result["model"], "explanationSpec": spec},
            "trafficSplit": {"0": 100},
        }
        operation = roost.wait(roost.call("POST", f"endpoints/{endpoint}:deployModel", request))
        return operation["error"]["message"] if "error" in operation else endpoint

    return start


@pytest.fixture(scope="module")
def many(deploy):
    return deploy("many")


def post(roost, path, **body):
    return roost.http.post(path, content=json.dumps(body)).json()


def test_a_keras_model_answers_as_keras_does_in_every_dialect(roost, deploy, saved_models):
    known = json.loads((saved_models / "answers.json").read_text())["dense"]
    endpoint = deploy("dense")
    short = f"{roost.url}/v1/models/{endpoint}:predict"

    def ask(part):
        rows = known["rows"][part]
        tensor = {
            "name": "x",
            "shape": [len(rows), 30],
            "datatype": "FP32",
            "data": np.ravel(rows).tolist(),
        }
        (output,) = post(roost, f"{roost.url}/v2/models/{endpoint}/infer", inputs=[tensor])[
            "outputs"
        ]
        for found in (
            roost.predict(endpoint, rows),
            roost.predict(endpoint, [{"x": row} for row in rows]),
            post(roost, short, instances=rows)["predictions"],
            post(roost, short, inputs={"x": rows})["outputs"],
            np.reshape(output["data"], output["shape"]),
        ):
            np.testing.assert_allclose(found, known["outputs"][part], atol=1e-6)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(ask, [slice(None), *(slice(at, at + 1 + at % 3) for at in range(48))]))
    assert "Answered 1 warm-up requests" in roost.logs(endpoint)
    assert "is declared [-1, 30]" in roost.ask(endpoint, [[1, 2]]).text


def test_vertex_takes_named_inputs_text_base64_and_any_signature(roost, many):
    instances = [{"word": "rum", "key": 3.0}, {"word": {"b64": "/wA"}, "key": str(2**53)}]
    assert roost.predict(many, instances) == [
        {"code": 1, "key": 4, "word_bytes": {"b64": "cnVt"}},
        {"code": -1, "key": 2**53 + 1, "word_bytes": {"b64": "/wA="}},
    ]
    assert roost.predict(many, ["a b", "c"], "split") == [["a", "b"], ["c", ""]]
    assert (
        "instances[0].key: expected an integer" in roost.ask(many, [{"word": "", "key": 3.5}]).text
    )
    raw = post(
        roost, f"endpoints/{many}:rawPredict", signature_name="scale", inputs={"x": [1, 2], "by": 3}
    )
    assert raw == {"outputs": [3, 6]}


def test_outputs_that_are_not_rows_are_never_dealt_out_between_callers(roost, many):
    path = f"{roost.url}/v1/models/{many}:predict"

    def ask(number):
        own = post(roost, path, signature_name="constant", inputs=[number])
        assert own == {"outputs": {"pair": [7, 8], "twice": [2 * number]}}
        assert roost.predict(many, [number, number + 2], "centre") == [-1, 1]
        assert roost.predict(many, ["a " * (1 + number % 3)], "split") == [["a"] * (1 + number % 3)]

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(ask, range(64)))
    assert (
        "inconsistent batch size"
        in post(roost, path, signature_name="constant", instances=[1])["error"]
    )
    assert "not one for each instance" in roost.ask(many, [1, 2, 3], "constant").text


def test_only_signatures_whose_rows_cannot_affect_each_other_are_merged(roost, versions):
    def merged(name):
        version = roost.call("GET", f"{roost.url}/v1/{versions[name]['response']['model']}")
        return [k for k, v in version["signature"]["signatureDefs"].items() if v["independentRows"]]

    assert merged("many") == ["plain"]
    assert merged("dense") == merged("seeing") == ["serve", "serving_default"]


def test_examples_of_a_saved_model_may_be_a_csv_of_text(roost, saved_models, tmp_path):
    (file := tmp_path / "examples.csv").write_text("word,key\nrum tea,1\n007,2\n")
    version = roost.upload(saved_models / "many", examplesUri=file.as_uri())
    assert roost.call("GET", f"{roost.url}/v1/{version}")["examples"]["instances"] == 2


def test_a_model_that_cannot_predict_never_takes_traffic(versions, deploy):
    assert "loads but cannot predict" in versions["weightless"]["error"]["message"]
    assert "fails on a made-up row" in versions["not_a_number"]["error"]["message"]
    assert "Warm-up request 0 failed" in deploy("cold")


def attributions(roost, endpoint, instance, **parameters):
    override = {"parameters": parameters}
    reply = post(
        roost,
        f"endpoints/{endpoint}:explain",
        instances=[instance],
        explanationSpecOverride=override,
    )
    assert "error" not in reply, reply
    return reply["explanations"][0]["attributions"]


def gradients(method="integratedGradientsAttribution", **settings):
    return {"parameters": {method: settings}}


def test_integrated_gradients_of_a_polynomial_are_its_closed_form(roost, deploy):
    endpoint, instance = deploy("polynomial", gradients(stepCount=2)), {"x": [2, 3, 5], "tag": "t"}
    product, cubic = attributions(roost, endpoint, instance, topK=2)
    assert cubic["featureAttributions"] == {"x": pytest.approx([8, 6, 0], abs=1e-5)}
    assert product["featureAttributions"] == {"x": pytest.approx([10, 10, 10])}
    assert product["approximationError"] < 1e-6

    (coarse,) = attributions(
        roost, endpoint, instance, integratedGradientsAttribution={"stepCount": 1}
    )
    assert coarse["approximationError"] == pytest.approx(
        0.25
    )  # The slope at the middle is 3/4 of the mean.

    # Noise of variance v adds 3v to the mean slope of a cube, and nothing to a line's.
    noisy = {"stepCount": 100, "smoothGradConfig": {"noiseSigma": 1, "noisySampleCount": 50}}
    smooth = [
        attributions(
            roost, endpoint, instance, integratedGradientsAttribution=noisy, outputIndices=[0]
        )
        for _ in "12"
    ]
    assert smooth[0] == smooth[1]
    assert smooth[0][0]["featureAttributions"]["x"] == pytest.approx([8 + 2 * 3, 6, 0], rel=0.05)


def test_a_model_of_tensorflow_1_has_gradients_too(roost, deploy):
    spec = gradients() | {
        "metadata": {"inputs": {"row": {"inputTensorName": "x", "inputBaselines": [0, [1, 1]]}}}
    }
    (found,) = attributions(roost, deploy("squares", spec), [2, 3])
    assert found["featureAttributions"] == {"row": pytest.approx([3 * (4 - 0.5), 5 * (9 - 0.5)])}


def test_xrai_gives_a_region_what_its_pixels_earned(roost, deploy):
    image = np.full((32, 32, 3), 0.1)
    image[:16, :16], image[20:, 20:] = (1, 0.5, 0), (0, 0.3, 0.9)
    (found,) = attributions(
        roost, deploy("corner", gradients("xraiAttribution", stepCount=3)), image.tolist()
    )
    expected = np.zeros((32, 32))
    expected[:16, :16] = 8 * 8 * 1.5 / 16**2  # Only a quarter of that square is looked at.
    assert np.sum(found["featureAttributions"]["image"], axis=2) == pytest.approx(
        expected, abs=1e-6
    )


def test_a_convolutional_network_is_explained_to_within_its_stated_error(roost, deploy):
    image = np.random.default_rng(0).random((32, 32, 3))
    (found,) = attributions(roost, deploy("seeing", gradients(stepCount=20)), image.tolist())
    change = found["instanceOutputValue"] - found["baselineOutputValue"]
    assert np.sum(found["featureAttributions"]["image"]) == pytest.approx(change, rel=1e-3)
    assert found["approximationError"] < 1e-3


def test_a_method_that_does_not_suit_the_inputs_fails_the_deploy(deploy):
    assert "need an input of floats" in deploy("many", gradients())
    by_tag = gradients() | {"metadata": {"inputs": {"x": {}, "tag": {}}}}
    assert "no gradients by field 'tag'" in deploy("polynomial", by_tag)
    assert "XRAI explains one input" in deploy("squares", gradients("xraiAttribution"))


def test_tritons_and_kserves_clients(roost, many, classifier, classifier_endpoint, tmp_path):
    rows = table(rows=200, width=3)[0]
    case = {"endpoint": classifier_endpoint, "saved_model": many, "rows": rows.tolist()}
    case |= {
        "shares": classifier.predict_proba(rows).tolist(),
        "labels": classifier.predict(rows).tolist(),
    }
    (file := tmp_path / "case.json").write_text(json.dumps(case))
    python = environment_with(tmp_path / "clients", "tritonclient[http]", "kserve")
    run_outside(python, "open_inference_clients.py", f"127.0.0.1:{roost.port}", roost.token, file)
