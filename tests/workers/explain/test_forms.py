"""Models that take tensors, text or any JSON."""

from textwrap import dedent

import numpy as np
import pytest
from onnx import TensorProto, helper
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from tests.support.explaining import answer, brute_force, explain, explanations_of, values_of
from tests.support.graphs import save_graph, save_one_node, save_perceptron, tensor
from tests.support.installation import unique
from tests.support.models import ask, load, load_model
from workers.errors import Unservable


@pytest.fixture
def predictor(tmp_path):
    def make(answer_of_one="", of_all=""):
        module = unique("custom").replace("-", "_")
        source = f"""
            class Predictor:
                def load(self, folder): pass
                def predict(self, body):
                    rows, parameters = body["instances"], body.get("parameters", {{}})
                    return {of_all or f"[{answer_of_one} for x in rows]"}
        """
        (tmp_path / f"{module}.py").write_text(dedent(source))
        return load(tmp_path, predictor=f"{module}.Predictor")

    return make


def test_a_network_is_explained_in_the_shape_of_its_input(tmp_path):
    runtime = load(save_perceptron(tmp_path / "m", (6, 8, 3)).parent)
    examples = np.random.default_rng(0).normal(size=(9, 6)).round(2)
    ((found,),) = explain(runtime, examples[:1].tolist(), examples=examples.tolist())
    expected = brute_force(lambda rows: ask(runtime, rows), examples[0], np.median(examples, 0))
    assert found["featureAttributions"] == {
        "x": pytest.approx(expected[:, found["outputIndex"][0]], abs=1e-6)
    }
    assert found["outputName"] == "y"


def test_inputs_may_have_free_sizes_and_outputs_several_axes(tmp_path):
    runtime = load(save_one_node(tmp_path / "m", "Neg", ["n", "height", "width"]).parent)
    explanations = explanations_of(runtime)
    for image in ([[1, -2], [3, 4]], [[1, -2, 3]]):
        (found,) = answer(explanations, [image])["explanations"][0]["attributions"]
        assert found["outputIndex"] == [0, 1]
        assert found["featureAttributions"]["x"] == pytest.approx(2.0 * (np.array(image) == -2))


def test_of_several_outputs_the_scores_are_explained_and_inputs_keep_their_types(tmp_path):
    nodes = [
        helper.make_node("Cast", ["count"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["real", "prices"], ["sums"]),
        helper.make_node("ArgMax", ["sums"], ["best"], axis=1, keepdims=0),
        helper.make_node(
            "ZipMap", ["sums"], ["named"], domain="ai.onnx.ml", classlabels_strings=["tea", "rum"]
        ),
    ]
    by_name = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, []))
    inputs = [tensor("count", ["n", 1], TensorProto.INT64), tensor("prices", ["n", 2])]
    outputs = [
        tensor("best", ["n"], TensorProto.INT64),
        helper.make_value_info("named", helper.make_sequence_type_proto(by_name)),
    ]
    runtime = load(save_graph(tmp_path / "m", nodes, inputs, outputs).parent)
    ((found,),) = explain(runtime, [{"count": [4], "prices": [1, 3]}])
    assert (found["outputName"], found["outputDisplayName"]) == ("named", "rum")
    assert found["featureAttributions"] == {"count": [6], "prices": [0, 6]}


def test_a_text_is_one_feature_against_no_text():
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(
        ["good one", "bad one"], [1, 0]
    )
    ((found,),) = explain(load_model(model), ["good"], examples=["bad one", "bad one"])
    assert found["baselineOutputValue"] == pytest.approx(model.predict_proba([""])[0, 1])
    assert list(found["featureAttributions"]) == ["text"]


def test_objects_with_different_keys_are_each_explained_by_their_own():
    rows = [{"a": 1}, {"b": 1}, {"c": "x"}, {}]
    model = make_pipeline(DictVectorizer(sparse=False), LinearRegression()).fit(
        rows, [1, 10, 100, 0]
    )
    found = explain(load_model(model), [{"a": 2, "c": "x"}, {"b": 3}, {"a": 5, "c": "y"}])
    assert [each["featureAttributions"] for (each,) in found] == [
        pytest.approx(one, abs=1e-9) for one in ({"a": 2, "c": 100}, {"b": 30}, {"a": 5, "c": 0})
    ]


def test_a_predictors_attributions_mirror_its_instances(predictor):
    runtime = predictor(
        """{"tag": "t", "rank": 1, "score": x["n"] * sum(x["car"]["tyres"]) + len(x.pop("name"))}"""
    )
    instance = {"n": 2, "car": {"tyres": [1, 3.0]}, "name": "abc"}
    ((found,),) = explain(runtime, [instance])
    assert found["outputName"] == "score"
    assert values_of(found) == pytest.approx([4, 1, 3, 3])
    assert found["featureAttributions"]["car"] == {"tyres": pytest.approx([1, 3])}
    ((found,),) = explain(runtime, [instance], examples=[instance | {"name": "a"}])
    assert values_of(found) == pytest.approx([0, 0, 0, 2])


def test_a_spec_names_a_predictors_output_and_its_display_names(predictor):
    runtime = predictor('{"p": [x[0], x[1]], "q": [x[1], x[0]], "names": ["no", "yes"]}')
    spec = {"metadata": {"outputs": {"q": {"displayNameMappingKey": "names"}}}}
    ((found,),) = explain(runtime, [[3.0, 1.0]], spec)
    assert (found["outputName"], found["outputIndex"], found["outputDisplayName"]) == (
        "q",
        [1],
        "yes",
    )
    assert found["featureAttributions"] == {"instance": [3, 0]}
    with pytest.raises(Unservable, match="no 'r', only fields 'p', 'q'"):
        explanations_of(runtime, {"metadata": {"outputs": {"r": {}}}}, examples=[[1.0, 2.0]])


@pytest.mark.parametrize("of_all", ["[sum(x) / len(rows) for x in rows]", "[sum(rows[0])]"])
def test_a_predictor_that_looks_at_its_whole_batch_is_asked_row_by_row(predictor, of_all):
    ((found,),) = explain(predictor(of_all=of_all), [[1, 2, 4]])
    assert values_of(found) == pytest.approx([1, 2, 4])


@pytest.mark.parametrize(
    ("answer_of_one", "cause"),
    [
        ('"a word"', "not an array of numbers"),
        ('{"id": 7, "score": 0}', "Name the output to explain"),
        ('len(x[0]) or float("-inf")', "not a finite number"),
        ('{"tea": 1}[x[0]]', "refused the baseline (zeros) (KeyError: '')"),
        ("[1.0] * (1 + len(x[0]))", "changes its shape"),
    ],
)
def test_what_a_predictor_cannot_give_is_said(predictor, answer_of_one, cause):
    assert cause in answer(explanations_of(predictor(answer_of_one)), [["tea"]])


def test_the_order_of_an_instances_keys_does_not_change_its_sample(predictor):
    runtime = predictor('float(x["k0"] * x["k1"] * x["k2"] * x["k3"])')
    instance = {f"k{at}": at + 1.0 for at in range(12)}
    assert explain(runtime, [instance]) == explain(runtime, [dict(reversed(instance.items()))])


def test_a_sample_whose_paths_agree_by_chance_is_not_called_exact(predictor):
    spec = {"parameters": {"sampledShapleyAttribution": {"pathCount": 1}}}
    found = explain(predictor("float(all(x[:3]))"), [[n] * 12 for n in range(1, 200)], spec)
    assert min(each["approximationError"] for (each,) in found) > 0.1


def test_the_output_is_chosen_by_all_rows_and_not_by_the_first(predictor):
    found = explain(
        predictor('{"id": 7, "score": max(0, x[0] - 1.0), "limit": 0.5}'), [[0.5], [3.0]]
    )
    assert [each["outputName"] for (each,) in found] == ["score", "score"]


def test_a_batch_that_shows_only_in_later_rows_is_noticed(predictor):
    runtime = predictor("x[0] - min(row[0] for row in rows) + x[1]")
    assert values_of(explain(runtime, [[0.0, 1.0], [2.0, 1.0]])[1][0]) == pytest.approx([0, 1])


def test_a_baseline_that_gets_no_number_gives_way_to_the_next(predictor):
    ((found,),) = explain(predictor("1 / x[0] if x[0] else None"), [[4.0]])
    assert values_of(found) == pytest.approx([-0.75])
