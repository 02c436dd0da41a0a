"""Mixed columns: the plan, the runtime and the library called by hand must all agree."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import preprocessing as prep
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from tests.support.models import ask, classes_of, compiled, load_model, people, records

pytestmark = pytest.mark.filterwarnings("ignore")

NUMERIC = [
    make_pipeline(SimpleImputer(), prep.StandardScaler()),
    make_pipeline(SimpleImputer(strategy="median", add_indicator=True), VarianceThreshold()),
    make_pipeline(SimpleImputer(strategy="constant"), prep.FunctionTransformer(np.log1p)),
]
ENCODERS = [
    prep.OneHotEncoder(handle_unknown="ignore"),
    prep.OneHotEncoder(handle_unknown="ignore", drop="first", sparse_output=False),
    prep.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=30),
    make_pipeline(
        SimpleImputer(strategy="most_frequent"), prep.OneHotEncoder(handle_unknown="ignore")
    ),
    prep.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
    ),
    make_pipeline(prep.TargetEncoder(), prep.StandardScaler()),
]
CLASSIFIERS = [
    LogisticRegression(),
    MLPClassifier((6,), max_iter=5),
    RandomForestClassifier(5),
    xgboost.XGBClassifier(n_estimators=8),
    lightgbm.LGBMClassifier(n_estimators=8, verbose=-1),
]


def assert_all_agree(model, frame, as_trained=lambda frame: frame):
    runtime, instances = load_model(model), records(frame)
    expected = model.predict_proba(as_trained(frame))
    for served in (runtime, compiled(runtime)):
        np.testing.assert_allclose(ask(served, instances, "predict_proba"), expected, atol=1e-6)
        assert ask(served, instances) == model.predict(as_trained(frame)).tolist()
        for row in range(3):
            alone = ask(served, [list(instances[row].values())], "predict_proba")
            np.testing.assert_allclose(alone, expected[row : row + 1], atol=1e-6)


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda c: type(c).__name__)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    numeric=st.sampled_from(NUMERIC),
    encoder=st.sampled_from(ENCODERS),
    sparse_threshold=st.sampled_from([0, 1]),
    remainder=st.sampled_from(["drop", "passthrough"]),
    classes=st.integers(2, 3),
    missing=st.sampled_from([0, 0.1]),
)
def test_generated_pipelines(
    classifier, seed, numeric, encoder, sparse_threshold, remainder, classes, missing
):
    columns = ColumnTransformer(
        [
            ("n", numeric, ["age", "income"]),
            ("t", encoder, ["city", "plan"]),
            ("i", encoder, ["floor"]),
        ],
        remainder=remainder,
        sparse_threshold=sparse_threshold,
    )
    frame, score = people(seed, missing=missing)
    model = clone(make_pipeline(columns, classifier)).fit(frame, classes_of(score, classes))
    unseen, _ = people(seed + 1, rows=60, missing=0.2)
    unseen.loc[::7, ["plan", "floor"]] = "gold", 99
    assert_all_agree(model, unseen)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("behind_a_step", [False, True])
@pytest.mark.parametrize(
    "booster",
    [
        HistGradientBoostingClassifier(max_iter=10, categorical_features="from_dtype"),
        lightgbm.LGBMClassifier(n_estimators=10, min_data_per_group=2, cat_smooth=1, verbose=-1),
        xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, max_cat_to_onehot=3),
    ],
    ids=lambda booster: type(booster).__name__,
)
def test_native_categories(booster, behind_a_step, classes):
    frame, score = people(missing=0.1)
    frame["city"] = frame.city.replace({"Zürich": "Bern", "北京": "Beijing"})
    kinds = {
        name: pd.CategoricalDtype(frame[name].dropna().unique())
        for name in ("city", "floor", "plan")
    }
    step = ColumnTransformer([("n", prep.StandardScaler(), ["income"])], remainder="passthrough")
    model = clone(
        make_pipeline(step.set_output(transform="pandas"), booster) if behind_a_step else booster
    )
    model.fit(frame.astype(kinds), classes_of(score, classes))
    assert_all_agree(model, frame, lambda frame: frame.astype(kinds))

    runtime, (row,) = load_model(model), records(frame[:1])
    for served in (runtime, compiled(runtime)):
        unseen = ask(served, [row, row | {"plan": "gold"}], "predict_proba")
        if isinstance(booster, xgboost.XGBClassifier):
            assert unseen.startswith("instances[1][5] (plan): the model refused it")
        else:
            assert unseen == ask(served, [row, row | {"plan": None}], "predict_proba")


def test_an_encoder_that_refuses_names_the_row_and_the_field():
    frame, score = people()
    columns = ColumnTransformer([("t", prep.OneHotEncoder(), ["city", "floor", "member"])])
    runtime = load_model(make_pipeline(columns, LogisticRegression()).fit(frame, score > 0))
    good = {"city": "007", "floor": 3.0, "member": True}
    for served in (runtime, compiled(runtime)):
        assert len(ask(served, [good])) == 1
        assert ask(served, [good, good | {"floor": 4}]).startswith(
            "instances[1][3] (floor): the model"
        )
        assert ask(served, [good | {"city": 7}]) == "instances[0][1] (city): expected text, got 7"
        assert "(floor): expected an integer, got 3.5" in ask(served, [good | {"floor": 3.5}])
