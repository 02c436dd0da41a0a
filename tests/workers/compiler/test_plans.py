"""Plans against their libraries, on rows that the parity gate has not seen."""

import lightgbm
import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, neural_network, preprocessing, svm, tree
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from tests.support.models import classes_of, compiled, gate, load_model, table
from workers.compiler.models import compile_model
from workers.compiler.steps import NoPlan
from workers.compiler.trees import Trees
from workers.runtimes.sklearn import METHODS

pytestmark = pytest.mark.filterwarnings("ignore")

SCALERS = [
    preprocessing.StandardScaler(),
    preprocessing.StandardScaler(with_mean=False),
    preprocessing.MinMaxScaler((-1, 3), clip=True),
    preprocessing.MaxAbsScaler(),
    preprocessing.RobustScaler(with_centering=False),
    "passthrough",
]
REFUSE_MISSING = [
    linear_model.LinearRegression(),
    linear_model.Ridge(),
    linear_model.Lasso(0.01),
    linear_model.BayesianRidge(),
    linear_model.PoissonRegressor(),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(),
    neural_network.MLPClassifier((7, 5), max_iter=5),
    neural_network.MLPRegressor(hidden_layer_sizes=(7,), activation="tanh", max_iter=5),
    svm.LinearSVC(),
    svm.LinearSVR(),
    ensemble.GradientBoostingClassifier(n_estimators=8),
    ensemble.GradientBoostingRegressor(n_estimators=8, loss="huber"),
]
TAKE_MISSING = [
    tree.DecisionTreeClassifier(),
    tree.DecisionTreeRegressor(max_leaf_nodes=20),
    ensemble.RandomForestClassifier(40),
    ensemble.RandomForestRegressor(5),
    ensemble.ExtraTreesClassifier(6),
    ensemble.HistGradientBoostingClassifier(max_iter=8),
    ensemble.HistGradientBoostingRegressor(max_iter=8, loss="poisson"),
    lightgbm.LGBMClassifier(n_estimators=8, verbose=-1),
    lightgbm.LGBMRegressor(n_estimators=8, objective="tweedie", verbose=-1),
    lightgbm.LGBMRegressor(
        boosting_type="rf", n_estimators=4, subsample=0.5, subsample_freq=1, verbose=-1
    ),
    xgboost.XGBClassifier(n_estimators=12),
    xgboost.XGBRegressor(n_estimators=40, objective="count:poisson"),
    xgboost.XGBRegressor(n_estimators=5, grow_policy="lossguide", max_depth=0, max_leaves=40),
    xgboost.XGBRegressor(n_estimators=5, tree_method="exact", gamma=5),
    xgboost.XGBRFRegressor(n_estimators=5),
]


def assert_same(model, rows):
    plan = compiled(load_model(model))
    for method in filter(lambda name: hasattr(model, name), METHODS):
        expected, found = (
            getattr(model, method)(rows),
            plan.run(method, {"float64": rows})["output"],
        )
        assert found.shape == expected.shape
        if expected.dtype.kind == "f":
            assert found.dtype == expected.dtype
            close = 1e-6 if expected.dtype == np.float32 else 1e-10
            np.testing.assert_allclose(found, expected, rtol=close, atol=close)
        else:
            assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("estimator", REFUSE_MISSING + TAKE_MISSING, ids=lambda e: type(e).__name__)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 999),
    scaler=st.sampled_from(SCALERS),
    width=st.integers(1, 12),
    classes=st.integers(2, 5),
    missing=st.sampled_from([0, 0.2]),
)
def test_a_plan_answers_as_its_library_does(estimator, seed, scaler, width, classes, missing):
    takes_missing = estimator in TAKE_MISSING
    x, score = table(seed, width=width, missing=missing * takes_missing)
    target = classes_of(score, classes) if is_classifier(estimator) else np.exp(score / 4)
    model = clone(make_pipeline(scaler, estimator)).fit(x, target)
    unseen, _ = table(seed + 1, rows=77, width=width, missing=0.3 * takes_missing)
    assert_same(model, np.vstack([x, unseen]))


@pytest.mark.parametrize(
    "estimator", [linear_model.Ridge(), ensemble.RandomForestRegressor(3), xgboost.XGBRegressor()]
)
def test_several_targets(estimator):
    x, score = table()
    assert_same(estimator.fit(x, np.column_stack([score, -2 * score, score**2])), x)


def test_text_labels_float32_training_and_a_search():
    x, score = table()
    labels = np.array(["näh", "是", "007"], object)[classes_of(score, 3)]
    search = GridSearchCV(linear_model.LogisticRegression(), {"C": [0.1, 1]}, cv=2)
    assert_same(
        make_pipeline(preprocessing.StandardScaler(), search).fit(x.astype("f4"), labels), x
    )


def test_exponential_loss():
    x, score = table()
    model = ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=5)
    assert_same(model.fit(x, score > 0), x)


def test_a_wrapper_keeps_its_best_round_and_its_missing_marker():
    x, score = table(rows=400)
    x[::3, 1] = -999
    noisy = (score + np.random.default_rng(0).normal(0, 4, 400)) > 0
    model = xgboost.XGBClassifier(early_stopping_rounds=20, missing=-999)
    model.fit(x[:300], noisy[:300], eval_set=[(x[300:], noisy[300:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_same(model, x)


@pytest.mark.parametrize(
    "objective",
    [
        *("reg:squarederror", "reg:gamma", "reg:tweedie", "reg:absoluteerror", "binary:logistic"),
        *("binary:logitraw", "multi:softprob", "multi:softmax", "rank:pairwise"),
    ],
)
def test_a_bare_booster_gives_its_objective(objective):
    x, score = table(missing=0.1)
    many = objective.startswith("multi")
    target = np.exp(score / 4) if objective.startswith("reg") else classes_of(score, 2 + many)
    settings = {"objective": objective} | ({"num_class": 3} if many else {})
    booster = xgboost.train(settings, xgboost.DMatrix(x, target), 10)
    found = compiled(load_model(booster)).run("predict", {"float64": x})["output"]
    np.testing.assert_allclose(found, booster.predict(xgboost.DMatrix(x)), rtol=1e-6)


@given(start=st.integers(0, 200), size=st.integers(1, 1500))
def test_a_rows_answer_does_not_depend_on_its_batch(boosted, start, size):
    plan, x, whole = boosted
    found = plan.run("predict", x[start : start + size])
    assert found.tobytes() == whole[start : start + size].tobytes()


@pytest.fixture(scope="module")
def boosted():
    x, score = table(rows=1700, width=60, missing=0.1)
    model = xgboost.XGBRegressor(n_estimators=70, max_depth=11).fit(x, score)
    return compile_model(model, load_model(model).signature), x, model.predict(x)


@pytest.mark.parametrize("fault", ["threshold", "missing", "refusal"])
def test_the_gate_stops_a_plan_that_is_slightly_wrong(fault):
    x, score = table(missing=0.1)
    model = make_pipeline(preprocessing.StandardScaler(), ensemble.RandomForestRegressor(10))
    runtime = load_model(model.fit(x, score))
    plan = compile_model(model, runtime.signature)
    trees = next(step for step in plan.steps if isinstance(step, Trees))
    if fault == "threshold":  # By one float, as `<` for `<=` would be.
        splits = np.isfinite(trees.nodes["threshold"])
        trees.nodes["threshold"][splits] = np.nextafter(trees.nodes["threshold"][splits], -np.inf)
    elif fault == "missing":
        trees.fills[-1] *= -1
    else:
        plan.steps[0].missing = False
    assert "differed" in gate(runtime, plan)


def test_a_subclass_has_no_plan():
    class Ridge(linear_model.Ridge):
        def predict(self, rows):
            return super().predict(rows).clip(max=1e6)

    with pytest.raises(NoPlan):
        compile_model(
            Ridge().fit(*table()), load_model(linear_model.Ridge().fit(*table())).signature
        )
