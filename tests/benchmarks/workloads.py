"""The models that are timed, each with rows and its library's answers."""

import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris, make_classification
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from tests.benchmarks import as_onnx
from tests.support.environments import environment_with, run_outside, tensorflow_environment
from tests.support.graphs import save_perceptron
from tests.support.models import load, records
from workers.compiler.models import compile_model
from workers.formats import TORCH

ROWS = 1000


@dataclass
class Workload:
    path: Path
    rows: list
    expected: np.ndarray
    method: str = "predict_proba"
    input: str = "x"
    python: str = sys.executable
    """The peer's."""
    as_onnx: Path | None = None
    peer_path: Path | None = None

    def __post_init__(self):
        self.request = cache(self._request)

    @property
    def peer_models(self):
        return [self.peer_path or self.path, *filter(None, [self.as_onnx])]

    def _request(self, form, start, count):
        """A body, and the answers to its rows."""
        chosen = np.arange(start, start + count) % len(self.rows)
        return form([self.rows[at] for at in chosen], self.input), self.expected[chosen]


def _rows(data):
    return np.resize(data, (ROWS, data.shape[1])).round(4)


def _pickled(path, model, x, y):
    model.fit(x, y).n_jobs = None
    joblib.dump(model, path)
    return Workload(path, _rows(x).tolist(), model.predict_proba(_rows(x)))


def _with_onnx(workload):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(workload.path, folder)
        library = load(Path(folder))
    plan, path = compile_model(library.model, library.signature), workload.path
    workload.as_onnx = as_onnx.save(plan, len(workload.rows[0]), path.with_suffix(".onnx"))
    return workload


def _boosted(path, x, y, **options):
    (model := XGBClassifier(random_state=0, **options).fit(x, y)).save_model(path)
    return _with_onnx(Workload(path, _rows(x).tolist(), model.predict_proba(_rows(x))))


def synthetic():
    return make_classification(10_000, 30, random_state=0)


def logreg(folder):
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return _pickled(folder / "logreg.joblib", model, *load_breast_cancer(return_X_y=True))


def forest(folder):
    model = RandomForestClassifier(100, random_state=0, n_jobs=-1)
    return _with_onnx(_pickled(folder / "forest.joblib", model, *synthetic()))


def xgb(folder):
    return _boosted(folder / "xgb.ubj", *synthetic(), n_estimators=200, max_depth=6)


def narrow(folder):
    x, y = load_iris(return_X_y=True)
    model = LGBMClassifier(random_state=0, verbose=-1).fit(x, y)
    model.booster_.save_model(path := folder / "narrow.txt")
    workload = Workload(path, _rows(x).tolist(), model.predict_proba(_rows(x)))
    return replace(_with_onnx(workload), method="predict")


def wide(folder):
    x, y = make_classification(2000, 2000, n_informative=200, random_state=0)
    return _boosted(folder / "wide.ubj", x, y, n_estimators=100, max_bin=32)


def deep(folder):
    model = ExtraTreesClassifier(2000, random_state=0, n_jobs=-1)
    x, y = make_classification(2000, 30, n_informative=20, random_state=0)
    return _with_onnx(_pickled(folder / "deep.joblib", model, x, y))


def classes(folder):
    x, y = make_classification(5000, 30, n_informative=20, n_classes=50, random_state=0)
    return _boosted(folder / "classes.ubj", x, y, n_estimators=20, max_depth=5)


def neighbours(folder):
    """It has no plan."""
    x, y = make_classification(2000, 30, random_state=0)
    model = make_pipeline(StandardScaler(), KNeighborsClassifier())
    return _pickled(folder / "neighbours.joblib", model, x, y)


def onnx_trees(folder):
    """The file that the peer runs for `xgb`."""
    (folder := folder / "converted").mkdir(exist_ok=True)
    workload = xgb(folder)
    return Workload(workload.as_onnx, workload.rows, workload.expected, "predict")


def predictor(folder):
    """A class of the user's own, with batching."""
    (own := folder / "predictor").mkdir(exist_ok=True)
    workload = logreg(own)
    shutil.copy(Path(__file__).with_name("predictor.py"), own)
    return replace(workload, path=own, peer_path=workload.path, method="predict")


def mlp(folder):
    import onnxruntime

    path, rows = save_perceptron(folder / "mlp.onnx", (30, 256, 256, 2)), _rows(synthetic()[0])
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": rows.astype("f4")})
    return Workload(path, rows.tolist(), expected, method="predict")


def _made_outside(folder, name, python, script, input_name):
    np.save(folder / "rows.npy", rows := _rows(synthetic()[0]))
    run_outside(python, script, folder)
    expected = np.load(folder / "expected.npy")
    return Workload(folder / name, rows.tolist(), expected, "predict", input_name, python)


def dense(folder):
    """The folder `image` is beside it."""
    python = tensorflow_environment(folder / "tensorflow", "mosec", "orjson")
    workload = _made_outside(folder, "dense", python, "timed_models.py", "x")
    return replace(workload, method="serving_default")


def torch(folder):
    python = environment_with(folder / "pytorch", TORCH, "mosec", "numpy", "orjson")
    return _made_outside(folder, "torch.pt", python, "timed_network.py", "data")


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


_USUAL = ("single", "many", "bulk")
_EVERY = ("single", "many", "crowd", "bulk", "huge")
GROUPS = {
    "Linear models": {logreg: _EVERY},
    "Trees": {forest: _EVERY, xgb: _EVERY} | dict.fromkeys([narrow, wide, deep, classes], _USUAL),
    "Mixed columns": dict.fromkeys([mixed_logreg, mixed_boost, mixed_bayes], _USUAL),
    "ONNX": dict.fromkeys([mlp, onnx_trees], _USUAL),
    "TensorFlow, PyTorch": dict.fromkeys([dense, torch], _USUAL),
    "Run by the library": dict.fromkeys([neighbours, predictor], _USUAL),
}
"""Each model has the loads that it is put under."""

WORKLOADS = {make.__name__: cache(make) for group in GROUPS.values() for make in group}
