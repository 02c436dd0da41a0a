"""The models that are timed, each with rows and its library's answers."""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from tests.support.environments import run_outside, tensorflow_environment
from tests.support.graphs import save_perceptron
from tests.support.models import records

ROWS = 1000


@dataclass
class Workload:
    path: Path
    rows: list
    expected: np.ndarray
    method: str = "predict_proba"
    python: str = sys.executable
    """The peer's."""


def _rows(data):
    return np.resize(data, (ROWS, data.shape[1])).round(4)


def _pickled(path, model, x, y):
    joblib.dump(model.fit(x, y), path)
    return Workload(path, _rows(x).tolist(), model.predict_proba(_rows(x)))


def synthetic():
    return make_classification(10_000, 30, random_state=0)


def logreg(folder):
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return _pickled(folder / "logreg.joblib", model, *load_breast_cancer(return_X_y=True))


def forest(folder):
    model = RandomForestClassifier(100, random_state=0)
    return _pickled(folder / "forest.joblib", model, *synthetic())


def xgb(folder):
    x, y = synthetic()
    model = XGBClassifier(n_estimators=200, max_depth=6, random_state=0).fit(x, y)
    model.save_model(path := folder / "xgb.ubj")
    return Workload(path, _rows(x).tolist(), model.predict_proba(_rows(x)))


def mlp(folder):
    import onnxruntime

    path, rows = save_perceptron(folder / "mlp.onnx", (30, 256, 256, 2)), _rows(synthetic()[0])
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": rows.astype("f4")})
    return Workload(path, rows.tolist(), expected, method="predict")


@cache
def dense(folder):
    """The folder `image` is beside it."""
    python, rows = (
        tensorflow_environment(folder / "tensorflow", "mosec", "orjson"),
        _rows(synthetic()[0]),
    )
    np.save(folder / "rows.npy", rows)
    run_outside(python, "timed_models.py", folder)
    return Workload(
        folder / "dense", rows.tolist(), np.load(folder / "expected.npy"), "predict", python
    )


def _customers():
    """Twelve numeric columns with gaps, and eight of text with 3 to 24 categories."""
    random = np.random.default_rng(0)
    x, y = make_classification(10_000, 20, n_informative=15, random_state=0)
    numbers = np.where(random.random((len(x), 12)) < 0.05, np.nan, x[:, :12].round(4))
    frame = pd.DataFrame(numbers, columns=[f"measure_{at}" for at in range(12)])
    for at in range(8):
        frame[f"group_{at}"] = [f"kind {code}" for code in pd.qcut(x[:, 12 + at], 3 + 3 * at).codes]
    return frame, y


def _mixed(path, classifier, as_objects):
    frame, y = _customers()
    numeric = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((numeric, frame.columns[:12]), (text, frame.columns[12:]))
    joblib.dump(model := make_pipeline(columns, classifier).fit(frame, y), path)
    rows = [row if as_objects else list(row.values()) for row in records(frame[:ROWS])]
    return Workload(path, rows, model.predict_proba(frame[:ROWS]))


def mixed_logreg(folder):
    return _mixed(folder / "mixed_logreg.joblib", LogisticRegression(), as_objects=False)


def mixed_boost(folder):
    model = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
    return _mixed(folder / "mixed_boost.joblib", model, as_objects=True)


def mixed_bayes(folder):
    """It has no plan."""
    return _mixed(folder / "mixed_bayes.joblib", GaussianNB(), as_objects=False)


GROUPS = {
    "numeric": (logreg, forest, xgb, mlp),
    "mixed": (mixed_logreg, mixed_boost, mixed_bayes),
    "tensorflow": (dense,),
}
WORKLOADS = {make.__name__: make for group in GROUPS.values() for make in group}
