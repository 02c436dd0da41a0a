"""The models that are timed, each with rows and its library's answers."""

from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from tests.support.graphs import save_perceptron

ROWS = 1000


@dataclass
class Workload:
    path: Path
    rows: list
    expected: np.ndarray
    method: str = "predict_proba"


def _rows(data):
    return np.resize(data, (ROWS, data.shape[1])).round(4)


def _pickled(path, model, x, y):
    joblib.dump(model.fit(x, y), path)
    return Workload(path, _rows(x).tolist(), model.predict_proba(_rows(x)))


def _synthetic():
    return make_classification(10_000, 30, random_state=0)


def logreg(folder):
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return _pickled(folder / "logreg.joblib", model, *load_breast_cancer(return_X_y=True))


def forest(folder):
    model = RandomForestClassifier(100, random_state=0)
    return _pickled(folder / "forest.joblib", model, *_synthetic())


def xgb(folder):
    x, y = _synthetic()
    model = XGBClassifier(n_estimators=200, max_depth=6, random_state=0).fit(x, y)
    model.save_model(path := folder / "xgb.ubj")
    return Workload(path, _rows(x).tolist(), model.predict_proba(_rows(x)))


def mlp(folder):
    import onnxruntime

    path, rows = save_perceptron(folder / "mlp.onnx", (30, 256, 256, 2)), _rows(_synthetic()[0])
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": rows.astype("f4")})
    return Workload(path, rows.tolist(), expected, method="predict")


WORKLOADS = {make.__name__: make for make in (logreg, forest, xgb, mlp)}
