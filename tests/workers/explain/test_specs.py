"""What a spec, an override and the lack of both come to."""

import numpy as np
import pytest
import xgboost
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from tests.support.explaining import (
    against,
    answer,
    brute_force,
    explain,
    explanations_of,
    values_of,
)
from tests.support.models import classes_of, compiled, load_model, people, table
from workers.errors import BadRequest, Unservable
from workers.explain import explainer
from workers.explain.spec import Spec, read

ROW = [1.0, 2.0, 3.0]


def inputs(**described):
    return {"metadata": {"inputs": described}}


@pytest.fixture(scope="module")
def runtime(classifier):
    return compiled(load_model(classifier))


@pytest.fixture(scope="module")
def named():
    """Twice the age, less the income."""
    frame = people()[0][["age", "income", "floor"]]
    return compiled(load_model(LinearRegression().fit(frame, 2 * frame.age - frame.income)))


def test_with_no_spec_the_probability_of_the_predicted_class_is_explained(runtime, classifier):
    reply = answer(explanations_of(runtime), [ROW])
    (found,) = reply["explanations"][0]["attributions"]
    (label,), (shares,) = classifier.predict([ROW]), classifier.predict_proba([ROW])
    (at_means,) = classifier.predict_proba([classifier[0].mean_])
    assert reply["predictions"] == [label]
    assert (found["outputName"], found["outputDisplayName"]) == ("predict_proba", label)
    assert found["outputIndex"] == [shares.argmax()]
    assert found["instanceOutputValue"] == pytest.approx(shares.max())
    assert found["baselineOutputValue"] == pytest.approx(at_means[shares.argmax()])
    assert list(found["featureAttributions"]) == ["x0", "x1", "x2"]


def test_the_baseline_is_from_the_examples_or_else_the_model_or_else_zeros(named):
    frame, score = people(missing=0.1)
    text = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    columns = make_column_transformer((SimpleImputer(), ["age"]), (text, ["city"]))
    model = load_model(make_pipeline(columns, LinearRegression()).fit(frame, score))
    rows = [
        {"age": age, "city": city}
        for age, city in [(1, "NA"), (None, "007"), (8, "007"), (2, None)]
    ]
    logarithm = make_pipeline(FunctionTransformer(np.log), LinearRegression()).fit(
        [[1], [2]], [1, 2]
    )
    for runtime, examples, source, baseline in [
        (model, rows, "examples", {"age": 2, "city": "007"}),
        (model, None, "model", {"age": frame.age.mean(), "city": "Oslo"}),
        (named, None, "zeros", {"age": 0}),
        (load_model(logarithm), None, "ones", {"x0": 1}),
    ]:
        settled = explanations_of(runtime, examples=examples).settled
        assert settled["baselineSource"] == source
        assert {name: settled["baselines"][0][name] for name in baseline} == pytest.approx(baseline)


def test_outputs_come_best_first_or_as_asked(runtime, classifier):
    order = (-classifier.predict_proba([ROW])[0]).argsort().tolist()

    def indices(standing, **asked):
        (found,) = explain(runtime, [ROW], {"parameters": standing}, parameters=asked)
        return [each["outputIndex"][0] for each in found]

    assert indices({"topK": -1}) == indices({"top_k": 9}) == order
    assert indices({"topK": 2}) == indices({"outputIndices": [0]}, topK=2) == order[:2]
    assert (
        indices({"outputIndices": [2.0, [0]]})
        == indices({"topK": 1}, output_indices=[2, 0])
        == [2, 0]
    )


def test_inputs_are_named_mapped_and_grouped(runtime, classifier):
    def attributions(**described):
        spec = inputs(**described) | {"parameters": {"outputIndices": [0]}}
        return explain(runtime, [ROW], spec)[0][0]["featureAttributions"]

    def expected(*features):
        return brute_force(classifier.predict_proba, ROW, [0, 0, 0], features)[:, 0].tolist()

    zero = {"inputBaselines": [0]}
    assert attributions(row=zero) == {"row": pytest.approx(expected())}
    mapped = attributions(row=zero | {"encoding": 2, "indexFeatureMapping": ["a", "b", "c"]})
    assert mapped == pytest.approx(dict(zip("abc", expected(), strict=True)))
    together = pytest.approx(dict(zip(["ends", "x1"], expected([0, 2], [1]), strict=True)))
    ends = zero | {"groupName": "ends"}
    assert attributions(x2=ends, x1=zero, x0=ends) == together
    assert attributions(row=zero | {"indexFeatureMapping": ["ends", "x1", "ends"]}) == together


def test_an_input_that_the_spec_leaves_out_keeps_its_value(named):
    spec = inputs(age={"inputBaselines": [10, 30]})
    found = explain(named, [[50, 7, 1], [20, 9, 1]], spec)
    assert [each["featureAttributions"] for (each,) in found] == [
        {"age": pytest.approx(60)},
        {"age": pytest.approx(0, abs=1e-9)},
    ]
    assert [each["baselineOutputValue"] for (each,) in found] == pytest.approx([33, 31])


def test_a_request_overrides_baselines_for_itself_alone(named):
    explanations = explanations_of(named)

    def values(**given):
        override = inputs(**{name: {"inputBaselines": each} for name, each in given.items()})
        reply = answer(explanations, [[50, 7, 1]], **override)
        return values_of(reply["explanations"][0]["attributions"][0])

    assert values(age=[10, 30]) == pytest.approx([60, -7, 0], abs=1e-9)
    assert values(row=[[1, 2, 3]]) == pytest.approx([98, -5, 0], abs=1e-9)
    assert values(row=[{"income": 2, "age": 1, "floor": 3}]) == pytest.approx([98, -5, 0], abs=1e-9)
    assert values() == pytest.approx([100, -7, 0], abs=1e-9)


def test_labels_alone_are_explained_by_which_class_wins(classifier):
    x, _ = table(width=3)
    model = VotingClassifier([("one", LogisticRegression())]).fit(x, classifier.predict(x))
    other = next(row for row in x.tolist() if model.predict([row]) != model.predict([ROW]))
    ((found,),) = explain(load_model(model), [ROW], against(other))
    assert (found["baselineOutputValue"], found["instanceOutputValue"]) == (0, 1)
    assert found["outputDisplayName"] == model.predict([ROW])[0]


def test_a_model_that_cannot_be_explained_by_default_still_starts_and_says_why():
    explanations = explanations_of(load_model(KMeans(2, n_init=1).fit(table(width=3)[0])))
    assert "parameters.method" in explanations.settled["problem"]
    assert "parameters.method" in answer(explanations, [ROW])
    assert len(answer(explanations, [ROW], "transform")["explanations"]) == 1


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"parameters": {"sampledShapleyAttribution": {"pathCount": 51}}}, "pathCount.*<= 50"),
        ({"parameters": {"examples": {"neighborCount": 3}}}, "does not support `examples`"),
        ({"parameters": {"xraiAttribution": {}, "sampledShapleyAttribution": {}}}, "one method"),
        ({"parameters": {"topK": -2}}, "topK"),
        ({"parameters": {"outputIndices": [0, [0]]}}, "twice"),
        (inputs(x={"encoding": "BAG_OF_FEATURES"}), "needs an indexFeatureMapping"),
        (inputs(x={"encoding": 6}), "encoding must be one of"),
        (inputs(x={"inputBaselines": [0] * 101}), "length <= 100"),
        ({"metadata": {"outputs": {"a": {}, "b": {}}}}, "outputs"),
    ],
)
def test_a_malformed_spec_is_refused_by_field(spec, cause):
    with pytest.raises(BadRequest, match=cause):
        read(Spec, spec, "explanationSpec")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"parameters": {"integratedGradientsAttribution": {"stepCount": 5}}}, "needs gradients"),
        (inputs(agee={"inputBaselines": [30]}), "no field 'agee', only fields 'age'"),
        (inputs(age={}, height={}), "no field 'height'"),
        (inputs(age={"inputBaselines": ["old"]}), "expected a number, got the text 'old'"),
        (inputs(age={"inputBaselines": [None]}), "refused the baseline .spec."),
        (inputs(row={"inputBaselines": [[1, 2]]}), "a list of 3 values, got 2"),
        (inputs(row={"indexFeatureMapping": ["a"]}), "1 names, for 3 values"),
        (inputs(row={"indexFeatureMapping": ["income", "age", "floor"]}), "another order"),
        (inputs(age={"groupName": "floor"}, floor={}), "two features named 'floor'"),
        (
            inputs(age={"inputBaselines": [1, 2]}, floor={"inputBaselines": [1, 2, 3]}),
            "same number",
        ),
        ({"metadata": {"outputs": {"y": {"indexDisplayNameMapping": ["a", "b"]}}}}, "2 display"),
    ],
)
def test_a_spec_that_does_not_fit_the_model_stops_the_replica(named, spec, cause):
    with pytest.raises(Unservable, match=cause):
        explanations_of(named, spec)


@pytest.mark.parametrize(
    ("instances", "override", "cause"),
    [
        ([ROW, [1, "two", 3]], {}, "instances[1][1]: expected a number"),
        ([ROW, [1, None, 3]], {}, "instances[1][1]: the model refused it"),
        ([ROW], {"parameters": {"xraiAttribution": {}}}, "cannot change the method"),
        ([ROW], {"parameters": {"outputIndices": [3]}}, "3 is outside the shape [3]"),
        ([ROW], inputs(x9={"inputBaselines": [1]}), "there is no field 'x9'"),
        ([ROW], inputs(x0={"groupName": "g"}), "does not support `groupName`"),
        ([ROW], inputs(x0={"inputBaselines": [None]}), "refused a baseline"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(runtime, instances, override, cause):
    assert cause in answer(explanations_of(runtime), instances, **override)


@pytest.mark.parametrize(
    ("limit", "most"),
    [
        ("MAX_INSTANCES", 4),
        ("MAX_PAIRS", 8),
        ("MAX_ATTRIBUTIONS", 12),
        ("MAX_MIXED_ROWS", 48),
        ("MAX_MIXED_VALUES", 144),
    ],
)
def test_the_work_of_a_request_is_bounded(runtime, monkeypatch, limit, most):
    explanations = explanations_of(runtime, against([0, 0, 0], [5, 5, 5]))
    monkeypatch.setattr(explainer, limit, most)
    assert len(answer(explanations, [ROW] * 4)["explanations"]) == 4
    assert f"the limit is {most}:" in answer(explanations, [ROW] * 5)


def test_wide_rows_that_barely_differ_from_the_baseline_count_as_little_work():
    x, score = table(width=2000)
    runtime = compiled(load_model(LogisticRegression(max_iter=3).fit(x, score > 0)))
    rows = np.eye(2000)[:30].tolist()
    assert len(explain(runtime, rows, against(0))) == 30
    assert "the limit is 2,000,000,000" in answer(explanations_of(runtime), x[:30].tolist())


def test_the_scores_that_one_instance_holds_are_bounded():
    runtime = compiled(load_model(StandardScaler().fit(table(width=700)[0])))
    refusal = answer(explanations_of(runtime), [[1] * 700], parameters={"topK": -1})
    assert "the limit is 4,000,000" in refusal


def test_a_class_number_is_not_taken_for_a_quantity(classifier):
    x, score = table(width=3)
    settings = {"objective": "multi:softmax", "num_class": 3}
    booster = xgboost.train(settings, xgboost.DMatrix(x, classes_of(score, 3)))
    for (found,) in explain(compiled(load_model(booster)), x[:9].tolist()):
        assert (found["instanceOutputValue"], found["baselineOutputValue"] in (0, 1)) == (1, True)
