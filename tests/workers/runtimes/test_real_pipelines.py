"""Pipelines whose training data had a quirk that changes the answers if serving loses it."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer as columns
from sklearn.dummy import DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline as pipe
from sklearn.pipeline import make_union
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler

from tests.support.models import ask, compiled, load_model, people, records
from workers.errors import Unservable

pytestmark = pytest.mark.filterwarnings("ignore")

FRAME, SCORE = people()
GAPS = people(missing=0.1)[0]
NUMBERS, NARROW = FRAME[["age", "floor"]], FRAME[["age", "income"]].astype("float32")
Boost = ensemble.HistGradientBoostingRegressor


def one_hot():
    return OneHotEncoder(handle_unknown="ignore", sparse_output=False)


CASES = {
    "float32 scaler": (pipe(MinMaxScaler(), xgboost.XGBRegressor(n_estimators=10)), NARROW, True),
    "float32 imputer": (pipe(SimpleImputer(), StandardScaler(), Boost()), NARROW, True),
    "float32 categories": (pipe(one_hot(), Ridge()), (FRAME[["floor"]] / 100).astype("f4"), True),
    "float32 clusters": (KMeans(3), NARROW, False),
    "None past an imputer": (
        pipe(SimpleImputer(strategy="most_frequent"), one_hot(), Ridge()),
        GAPS[["city"]].where(GAPS[["city"]].notna(), None),
        True,
    ),
    "stacking with passthrough": (
        ensemble.StackingRegressor(
            [("a", pipe(columns(("passthrough", ["age"])), Ridge()))], Boost(), passthrough=True
        ),
        NUMBERS,
        False,
    ),
    "XGBoost in a search": (
        GridSearchCV(xgboost.XGBRegressor(), {"n_estimators": [3]}),
        NUMBERS,
        True,
    ),
    "LightGBM in a vote": (
        ensemble.VotingRegressor(
            [
                ("a", pipe(columns((one_hot(), ["plan"])), Ridge())),
                ("b", lightgbm.LGBMRegressor(verbose=-1)),
            ]
        ),
        FRAME[["age", "plan"]].astype({"plan": "category"}),
        False,
    ),
    "numbers as objects": (pipe(one_hot(), Ridge()), FRAME[["floor"]].astype(object), True),
    "booleans with gaps": (pipe(one_hot(), Ridge()), FRAME[["member"]].mask(GAPS.age.isna()), True),
    "a matrix of objects": (
        pipe(
            columns((OrdinalEncoder(), ["city", "plan"]), remainder="passthrough"),
            Boost(categorical_features=[0, 1]),
        ),
        FRAME,
        False,
    ),
    "text through a union": (
        pipe(make_union("passthrough"), one_hot(), Ridge()),
        FRAME[["city"]],
        False,
    ),
    "a dummy": (DummyRegressor(), FRAME, False),
}


def assert_served(model, frame, has_plan=False, instances=None, **options):
    runtime, instances = load_model(model, **options), instances or records(frame)
    for served in (runtime, compiled(runtime)) if has_plan else (runtime,):
        np.testing.assert_allclose(ask(served, instances), model.predict(frame), atol=1e-5)
        for row in range(20):
            alone = ask(served, instances[row : row + 1])
            np.testing.assert_allclose(alone, model.predict(frame)[row : row + 1], atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_it_answers_as_in_training(case):
    model, frame, has_plan = CASES[case]
    assert_served(model.fit(frame, SCORE), frame, has_plan)


def test_dates_as_categories():
    frame = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME.floor, "D")})
    assert_served(
        pipe(one_hot(), Ridge()).fit(frame, SCORE), frame, instances=records(frame.astype(str))
    )


def test_a_missing_integer_is_answered_where_the_encoder_allows():
    model = pipe(one_hot(), Ridge()).fit(FRAME[["floor"]], SCORE)
    assert_served(model, FRAME[["floor"]].mask(GAPS.age.isna()), has_plan=True)


def test_lightgbm_with_an_ordered_category_must_be_told_which_column_it_is():
    frame = pd.DataFrame(
        {"size": pd.Categorical(FRAME.floor, ordered=True), "k": 3 + 7 * FRAME.member}
    )
    model = lightgbm.LGBMRegressor(verbose=-1).fit(frame, SCORE, categorical_feature=["k"])
    with pytest.raises(Unservable, match="which columns have them"):
        load_model(model)
    assert_served(model, frame, True, inputs=[{"name": "size", "categories": [3, 10, 25]}])


@pytest.mark.parametrize(
    "model", [Ridge(), xgboost.XGBRegressor(), lightgbm.LGBMRegressor(verbose=-1)]
)
def test_a_plain_number_cannot_be_declared_a_category(model):
    with pytest.raises(Unservable, match="categories"):
        load_model(model.fit(NUMBERS, SCORE), inputs=[{"name": "floor", "categories": [3, 10, 25]}])
