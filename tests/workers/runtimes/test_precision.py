"""Training in float32 is found from the file, and training in float64 is never taken for it."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from tests.support.models import ask, compiled, load_model, records
from workers.runtimes import tracing

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


DATA = {
    "one decimal": lambda random, size: random.normal(20, 4, size).round(1),
    "centred": lambda random, size: random.normal(0, 1, size).round(2),
    "whole": lambda random, size: random.integers(0, 90, size).astype(float),
    "continuous": lambda random, size: random.normal(5, 2, size),
    "prices": lambda random, size: random.lognormal(3, 1, size).round(2),
    "quarters": lambda random, size: random.integers(0, 200, size) / 4,
    "thirds": lambda random, size: random.integers(0, 200, size) / 3,
    "flags": lambda random, size: random.integers(0, 2, size).astype(float),
    "times": lambda random, size: random.integers(1.6e9, 1.7e9, size).astype(float),
    "gaps": lambda random, size: np.where(
        random.random(size) < 0.1, np.nan, random.normal(20, 4, size).round(1)
    ),
}
TREES = {
    "xgboost": lambda: XGBRegressor(n_estimators=15, n_jobs=1),
    "lightgbm": lambda: LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=3),
    "forest": lambda: RandomForestRegressor(5, random_state=0),
    "boosting": lambda: GradientBoostingRegressor(n_estimators=15, max_depth=6, random_state=0),
    "bagging": lambda: BaggingRegressor(n_estimators=6, max_features=3, random_state=0),
    "extra": lambda: ExtraTreesRegressor(2, random_state=0),
    "exact": lambda: XGBRegressor(n_estimators=5, n_jobs=1, tree_method="exact"),
}


def sample(data, seed, rows=512):
    random = np.random.default_rng(seed)
    x = DATA[data](random, (rows, 4))
    return x, np.nan_to_num(x / np.nanstd(x)).sum(axis=1) + random.normal(0, 1, rows)


def dtypes(model, width=4):
    return [use.to_field("", "any").dtype for use in tracing.trace(model, width)]


@pytest.mark.parametrize("data", DATA)
def test_float64_is_never_taken_for_float32(data):
    for seed, (name, make) in enumerate(TREES.items()):
        if data == "gaps" and name == "boosting":
            continue
        x, y = sample(data, seed, rows=256)
        for rows in (x, x.astype(np.float32).astype(np.float64)):
            scaler = StandardScaler(with_mean=seed % 3 > 0, with_std=data != "quarters")
            assert dtypes(make_pipeline(scaler, make()).fit(rows, y)) == ["float64"] * 4, name


@pytest.mark.parametrize("offset", [64.1, 64 + np.pi])
def test_values_that_share_a_rounding_error_are_not_evidence(offset):
    for seed in range(25):
        x = np.random.default_rng(seed).integers(0, 60, (100, 1)) + offset
        trees = XGBRegressor(n_estimators=3, n_jobs=1, reg_lambda=0)
        model = make_pipeline(StandardScaler(with_std=seed % 2 > 0), trees).fit(x, x[:, 0])
        assert dtypes(model, 1) == ["float64"], seed


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *((name, "one decimal") for name in ("forest", "boosting", "bagging")),
        *(("forest", data) for data in ("centred", "whole")),
        *(
            (name, data)
            for name in ("xgboost", "lightgbm", "histogram")
            for data in ("one decimal", "centred", "whole", "continuous", "thirds", "gaps")
        ),
    ],
)
def test_float32_is_found_and_answers_as_the_library_does(name, data):
    x, y = sample(data, 0)
    model = make_pipeline(StandardScaler(), TREES[name]()).fit(x.astype(np.float32), y)
    assert dtypes(model) == ["float32"] * 4
    rows = sample(data, 1)[0]
    expected = model.predict(rows.astype(np.float32))
    runtime, instances = load_model(model), np.where(np.isnan(rows), None, rows).tolist()
    np.testing.assert_array_equal(np.array(ask(runtime, instances), expected.dtype), expected)
    if data == "one decimal" and name != "bagging":
        np.testing.assert_allclose(ask(compiled(runtime), instances), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "histogram", "forest"])
def test_each_scaler_of_a_column_transformer_has_its_own_precision(name):
    x, y = sample("one decimal", 2)
    frame = pd.DataFrame(x, columns=list("abcd")).astype({"b": "float32", "d": "float32"})
    frame["kind"] = np.where(y > np.median(y) + 3, "high", "low")
    columns = make_column_transformer(
        (OneHotEncoder(), ["kind"]), (StandardScaler(), ["d", "b"]), (StandardScaler(), ["a", "c"])
    )
    model = make_pipeline(columns, TREES[name]()).fit(frame, y)
    assert dtypes(model, 5) == ["float64", "float32", "float64", "float32", "string"]
    expected = model.predict(frame)
    answers = ask(load_model(model), records(frame))
    np.testing.assert_array_equal(np.array(answers, expected.dtype), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_precision_is_followed_back_through_a_function_and_past_categories(dtype):
    x, y = sample("prices", 3)
    x[:, 3] = x[:, 3] > 20
    scale = make_pipeline(FunctionTransformer(np.log1p), StandardScaler())
    columns = make_column_transformer((scale, [0, 1, 2]), remainder="passthrough")
    trees = HistGradientBoostingRegressor(max_iter=3, categorical_features=[3])
    assert dtypes(make_pipeline(columns, trees).fit(x.astype(dtype), y))[:3] == [dtype] * 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_later_step_that_keeps_its_precision_shows_the_scalers(dtype):
    x, y = sample("continuous", 5)
    model = make_pipeline(StandardScaler(), PCA(2), TREES["extra"]()).fit(x.astype(dtype), y)
    assert dtypes(model) == [dtype] * 4


def test_a_declaration_overrules_what_the_splits_show():
    x, y = sample("one decimal", 4)
    model = make_pipeline(StandardScaler(), TREES["xgboost"]()).fit(x.astype(np.float32), y)
    runtime = load_model(model, inputs=[{"name": f"x{at}", "dtype": "float64"} for at in range(4)])
    answers = np.float32(ask(runtime, x.tolist())).tolist()
    assert answers == model.predict(x).tolist() != model.predict(x.astype(np.float32)).tolist()
