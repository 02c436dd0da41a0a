"""Attributions, against Shapley values by their definition and against the shap package."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier, XGBRegressor

from tests.support.explaining import (
    against,
    answer,
    brute_force,
    explain,
    explanations_of,
    values_of,
)
from tests.support.models import classes_of, compiled, load_model, people, records, table

WIDE = 12
"""More features than are enumerated, so only a sum of terms can be exact."""


def assert_exact(runtime, score, instances, baselines, method=None, tolerance=1e-9):
    spec = against(*baselines, topK=-1)
    for instance, found in zip(
        instances, explain(runtime, instances, spec, None, method), strict=True
    ):
        expected = np.mean([brute_force(score, instance, one) for one in baselines], axis=0)
        assert len(found) == expected.shape[1]
        for each in found:
            own = expected[:, each.get("outputIndex", [0])[0]]
            assert values_of(each) == pytest.approx(own, abs=tolerance * max(1, abs(own).max()))
            assert each["approximationError"] == 0


@pytest.mark.parametrize(
    ("model", "classes", "method", "missing"),
    [
        (RandomForestClassifier(10), 3, "predict_proba", 0.1),
        (ExtraTreesRegressor(5), 0, "predict", 0),
        (GradientBoostingClassifier(n_estimators=10), 3, "decision_function", 0),
        (HistGradientBoostingRegressor(max_iter=20), 0, "predict", 0.1),
        (XGBRegressor(n_estimators=30), 0, "predict", 0.1),
        (LGBMRegressor(n_estimators=20, verbose=-1), 0, "predict", 0.1),
        (make_pipeline(SimpleImputer(add_indicator=True), Ridge()), 0, "predict", 0.1),
        (make_pipeline(StandardScaler(), LinearSVC()), 3, "decision_function", 0),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_sum_of_trees_or_terms_is_exact_at_any_width(model, classes, method, missing):
    x, score = table(width=WIDE, missing=missing)
    model.fit(x, classes_of(score, classes) if classes else score)
    runtime, rows = compiled(load_model(model)), x.tolist()
    tolerance = 1e-5 if isinstance(model, XGBRegressor) else 1e-9
    assert_exact(runtime, getattr(model, method), rows[:2], rows[2:4], method, tolerance)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), width=st.integers(1, 9), same=st.floats(0, 1))
def test_few_differing_features_are_enumerated(seed, width, same):
    x, score = table(seed, width=width + 6)
    model = KNeighborsRegressor().fit(StandardScaler().fit_transform(x), score)
    random = np.random.default_rng(seed)
    instance, baseline = random.normal(size=(2, width + 6))
    varying = np.flatnonzero((random.random(width + 6) >= same) & (np.arange(width + 6) >= 6))
    baseline = np.where(np.isin(np.arange(width + 6), varying), baseline, instance)
    ((found,),) = explain(load_model(model), [instance.tolist()], against(baseline.tolist()))
    expected = np.zeros(width + 6)
    if len(varying):
        features = [[at] for at in varying]
        expected[varying] = brute_force(model.predict, instance, baseline, features)[:, 0]
    assert values_of(found) == pytest.approx(expected, abs=1e-9)
    assert found["approximationError"] == 0


@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("last", [RandomForestRegressor(10), Ridge(), PoissonRegressor()])
def test_attributions_belong_to_the_original_columns(last, plan):
    frame, score = people(missing=0.1)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore", drop="if_binary")
    columns = make_column_transformer(
        (text, ["plan", "city", "floor"]),
        (numbers, ["income", "age"]),
        (StandardScaler(), ["income"]),
    )
    model = make_pipeline(columns, last).fit(frame, np.exp(score / 4))
    runtime = compiled(load_model(model)) if plan else load_model(model)
    rows = [list(row.values()) for row in records(frame)]
    rows[0][1] = "Lima"

    def predict(rows):
        return model.predict(pd.DataFrame(rows, columns=frame.columns).fillna(np.nan))

    assert_exact(runtime, predict, rows[:6], rows[6:8])
    as_objects, as_lists = (explain(runtime, each) for each in (records(frame)[1:3], rows[1:3]))
    assert as_objects == as_lists
    assert list(as_objects[0][0]["featureAttributions"]) == list(frame.columns)
    assert as_objects[0][0]["featureAttributions"]["member"] == 0


@pytest.mark.parametrize(
    "model",
    [
        XGBRegressor(n_estimators=20, enable_categorical=True),
        LGBMRegressor(verbose=-1, min_data_per_group=5),
    ],
)
def test_trees_that_split_on_categories_are_exact(model):
    frame, score = people()
    frame = frame.assign(city=frame.city.str.len().astype(str)).astype(
        {"city": "category", "plan": "category"}
    )
    model.fit(frame, score)
    rows = [list(row.values()) for row in records(frame)]

    def predict(rows):
        return model.predict(pd.DataFrame(rows, columns=frame.columns).astype(frame.dtypes))

    assert_exact(compiled(load_model(model)), predict, rows[:4], rows[4:6], tolerance=1e-5)


@pytest.mark.parametrize("width", [30, 200])
def test_trees_agree_with_shap(width):
    import shap

    x, score = table(rows=3000, width=width)
    model = RandomForestRegressor(4, max_features=0.2, random_state=0).fit(x, score)
    # New rows: shap rounds thresholds to float32, and so sends a few training rows the wrong way.
    x = table(seed=1, width=width)[0].astype("f4").astype("f8")
    expected = shap.TreeExplainer(model, x[:5], feature_perturbation="interventional")(x[5:45])
    found = explain(compiled(load_model(model)), x[5:45].tolist(), against(*x[:5].tolist()))
    assert np.array([values_of(each) for (each,) in found]) == pytest.approx(
        expected.values, abs=1e-5
    )


def test_a_probability_agrees_with_shaps_exact_explainer():
    import shap

    x, score = table(width=7)
    model = XGBClassifier(n_estimators=20).fit(x, score > 0)
    expected = shap.ExactExplainer(model.predict_proba, x[:3])(x[3:8]).values[..., 1]
    spec = against(*x[:3].tolist(), outputIndices=[1])
    found = explain(compiled(load_model(model)), x[3:8].tolist(), spec)
    assert np.array([values_of(each) for (each,) in found]) == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def sampled():
    x, score = table(rows=1000, width=WIDE)
    model = XGBClassifier(n_estimators=40).fit(x, score > 0)
    exact = np.array([brute_force(model.predict_proba, row, x[-1])[:, 1] for row in x[:40]])
    return compiled(load_model(model)), x[:40].tolist(), x[-1].tolist(), exact


def test_the_approximation_error_is_the_real_one_and_falls_with_more_paths(sampled):
    runtime, instances, baseline, exact = sampled
    sizes = []
    for paths in (1, 12, 50):
        spec = against(baseline, sampledShapleyAttribution={"pathCount": paths}, outputIndices=[1])
        found = [each for (each,) in explain(runtime, instances, spec)]
        values = np.array([values_of(each) for each in found])
        real = np.linalg.norm(values - exact, axis=1) / np.linalg.norm(values, axis=1)
        told = np.array([each["approximationError"] for each in found])
        assert np.linalg.norm(real) / np.linalg.norm(told) == pytest.approx(1, abs=0.25)
        assert np.mean(real < 2 * told) >= 0.85
        sizes.append(real.mean())
    assert sizes[0] > 1.5 * sizes[1] > 2.25 * sizes[2]


def test_an_instance_gets_the_same_sample_in_any_request(sampled):
    runtime, instances, baseline, _ = sampled
    together = explain(runtime, instances, against(baseline))
    assert explain(runtime, instances[::-1], against(baseline))[::-1] == together
    assert explain(runtime, instances[7:8], against(baseline)) == together[7:8]


def test_the_size_of_a_turn_does_not_change_the_answer(monkeypatch):
    x, score = table(width=40)
    runtime = compiled(load_model(LogisticRegression(max_iter=5000).fit(x, score > 0)))
    replies = []
    for rows in (64, 4096):
        monkeypatch.setattr("workers.explain.groups.MAX_TURN_ROWS", rows)
        replies.append(answer(explanations_of(runtime), x[:9].tolist()))
    assert replies[0] == replies[1]
